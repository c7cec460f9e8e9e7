"""What we rely on in Dagster's non-public API, against a real instance. Run it on each new Dagster."""

import re
import time
from pathlib import Path

import dagster as dg
import pytest
from dagster._grpc.types import ExecuteStepArgs
from dagster._serdes import pack_value

from archive_pipeline.defs import internals

Status = dg.DagsterRunStatus
PARTITIONS = dg.StaticPartitionsDefinition(["a", "b", "c"])


@dg.job
def some_job():
    pass


def job_of(work, **options):
    @dg.op(**options)
    def step(context):
        work(context)

    return dg.GraphDefinition("some_job", node_defs=[step]).to_job()


def execute(work, instance):
    return job_of(work).execute_in_process(instance=instance, raise_on_error=False)


def create_run(instance):
    return instance.create_run_for_job(some_job, status=Status.STARTED)


def test_no_other_module_reaches_into_dagster():
    private = re.compile(
        r"\bdagster\._|\bdg\._|from dagster import|\b\w+_storage\b|\binstance\.report_(?!runless)"
    )
    modules = Path(internals.__file__).parent.glob("*.py")
    assert [path.name for path in modules if private.search(path.read_text())] == ["internals.py"]


def test_only_an_ephemeral_instance_is_not_persistent(instance):
    with dg.DagsterInstance.ephemeral() as ephemeral:
        assert (internals.is_persistent(instance), internals.is_persistent(ephemeral)) == (True, False)


def test_with_its_events_discarded_a_run_still_has_its_status_and_its_errors():
    with dg.DagsterInstance.ephemeral() as instance:
        internals.discard_events(instance)
        result = execute(lambda _: 1 / 0, instance)
        assert instance.all_logs(result.run_id) == []
        assert instance.get_run_by_id(result.run_id).status is Status.FAILURE
    assert "ZeroDivisionError" in internals.step_errors(result)[0]


@pytest.mark.parametrize(("settings", "captured"), [({}, True), (internals.NO_CAPTURE, False)])
def test_no_capture_keeps_dagster_from_taking_the_output(tmp_path, settings, captured):
    settings = settings | {"telemetry": {"enabled": False}}
    with dg.DagsterInstance.local_temp(str(tmp_path), overrides=settings) as instance:
        assert execute(lambda _: None, instance).success
    assert any(tmp_path.rglob("*.out")) == captured


def test_a_worker_signs_on_the_instance_that_its_step_names(instance):
    origin = dg.reconstructable(some_job).get_python_origin()
    step = ExecuteStepArgs(origin, "some-run", ["step"], instance.get_ref(), internals.NO_RETRIES)
    before = time.time()
    with internals.instance_of_step(pack_value(step)) as same:
        internals.write_sign_of_life(same, "one")
        first = internals.last_sign_of_life(instance, "one")
        internals.write_sign_of_life(same, "one")
    assert before <= first < internals.last_sign_of_life(instance, "one") <= time.time()
    assert internals.last_sign_of_life(instance, "another") == 0


def test_a_report_reaches_the_page_of_a_run_that_has_ended(instance):
    contexts = []
    run_id = execute(contexts.append, instance).run_id
    internals.report_to_run(contexts[0], "Afterwards.", {"count": 3})
    event = instance.all_logs(run_id)[-1].dagster_event
    assert (event.message, event.engine_event_data.metadata["count"].value) == ("Afterwards.", 3)


def test_materializations_stored_in_a_batch_turn_their_partitions_green(instance):
    batch = [
        (dg.AssetMaterialization("grid", partition=key, metadata={"n": 1}), f"Did {key}.") for key in "ab"
    ]
    run_id = execute(lambda context: internals.store_materializations(context, batch), instance).run_id

    green = dg.AssetPartitionStatus.MATERIALIZED
    statuses = instance.get_status_by_partition(dg.AssetKey("grid"), ["a", "b", "c"], PARTITIONS)
    assert statuses == {"a": green, "b": green, "c": None}
    latest = instance.get_latest_materialization_event(dg.AssetKey("grid"))
    assert (latest.run_id, latest.step_key, latest.message) == (run_id, "step", "Did b.")
    assert latest.asset_materialization.metadata["n"].value == 1


@pytest.mark.parametrize(("canceling", "end"), [(False, Status.FAILURE), (True, Status.CANCELED)])
def test_a_dead_run_ends_and_frees_its_slot(instance, canceling, end):
    run, events = create_run(instance), instance.event_log_storage
    for limit in (3, 2):
        internals.set_pool_limit(instance, "pool", limit)
    events.claim_concurrency_slot("pool", run.run_id, "step")
    pool = events.get_concurrency_info("pool")
    assert (pool.slot_count, pool.active_slot_count) == (2, 1)
    if canceling:
        internals.mark_canceling(instance, run, "Terminated.")

    internals.end_dead_run(instance, instance.get_run_by_id(run.run_id), "It died.")

    assert instance.get_run_by_id(run.run_id).status is end
    assert events.get_concurrency_info("pool").active_slot_count == 0


def test_a_run_knows_the_pools_of_its_steps(instance):
    pooled = job_of(print, pool="pool").execute_in_process(instance=instance)
    assert internals.pools_of(instance.get_run_by_id(pooled.run_id)) == {"pool"}
    assert not internals.pools_of(create_run(instance))


def test_a_step_knows_the_assets_of_its_run(instance):
    seen = []

    def asset(name):
        return dg.asset(lambda context: seen.append(internals.assets_of_run(context)), name=name)

    dg.materialize([asset(name) for name in "abc"], selection=["a", "b"], instance=instance)
    assert seen == [{"a", "b"}] * 2


def test_the_times_of_events_and_the_metadata_of_outputs(instance):
    assert internals.latest_event_time(instance, create_run(instance).run_id) is None
    before = time.time()
    run_id = execute(lambda context: context.add_output_metadata({"mode": "some"}), instance).run_id
    first, _ = internals.launch_of(instance, run_id, dg.AssetKey("some"))
    latest = internals.latest_event_time(instance, run_id)
    assert before <= first < latest <= time.time()
    assert internals.output_metadata(instance, run_id, "mode") == ["some"]
    assert internals.output_metadata(instance, run_id, "another") == []


def test_the_message_of_a_failed_run(instance):
    def refuse(_):
        raise dg.Failure("Our own words.")

    def message(run_id):
        (entry,) = instance.all_logs(run_id, dg.DagsterEventType.RUN_FAILURE)
        return internals.failure_message(entry.dagster_event)

    crashed, killed = execute(lambda _: 1 / 0, instance), create_run(instance)
    internals.end_dead_run(instance, killed, "It died.")

    assert message(execute(refuse, instance).run_id) == "Our own words."
    assert message(killed.run_id) == "It died."
    assert "Steps failed" in message(crashed.run_id)
    (error,) = internals.step_errors(crashed)
    assert "ZeroDivisionError" in error
