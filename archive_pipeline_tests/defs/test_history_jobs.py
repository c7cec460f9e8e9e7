"""The restore and the verification in Dagster."""

import pytest
from dagster import AssetCheckKey, DagsterEventType, DagsterRunStatus

from archive_pipeline.defs.assets.partitions import GRIDS
from archive_pipeline.defs.definitions import definitions
from archive_pipeline_tests.defs.runs import execute, failure_of
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.history import in_archive, in_background
from archive_pipeline_tests.support.waiting import wait_until


@pytest.mark.shards(4)
@pytest.mark.slow
def test_restore(located, instance):
    original = located.snapshot()
    archive(located)
    for config, message in [
        ({}, "Say what to restore: `etalons`, "),
        ({"etalons": [], "shards": 1}, "etalons: it is empty"),
        ({"operation_id": None, "shards": 1}, "operation_id: it is empty"),
    ]:
        assert message in failure_of(instance, execute("restore_revisions", instance, config).run_id)
    result = execute("restore_revisions", instance, {"all": True, "repair": True, "reason": "rollback"})
    assert result.success
    assert located.snapshot() == original
    assert journal(located)[-1]["parameters"]["repair"] is True
    assert (journal(located)[-1]["reason"], journal(located)[-1]["dagster_run_id"]) == (
        "rollback",
        result.run_id,
    )


@pytest.mark.slow
def test_a_terminated_restore_still_shows_its_table(located, instance):
    archive(located)
    live = len(located.live_rows())
    running = in_background(
        execute, "restore_revisions", instance, {"all": True, "max_revisions_per_second": 5}
    )
    wait_until(lambda: len(located.live_rows()) > live)
    (run,) = instance.get_runs()

    instance.report_run_canceling(run)
    running.result(60)

    assert instance.get_run_by_id(run.run_id).status is DagsterRunStatus.CANCELED
    assert journal(located)[-1]["status"] == "STOPPED"
    events = [entry.dagster_event for entry in instance.all_logs(run.run_id, DagsterEventType.ENGINE_EVENT)]
    assert any("summary" in event.engine_event_data.metadata for event in events)


@pytest.mark.shards(4)
@pytest.mark.slow
def test_verify_as_a_job_and_as_checks(located, instance):
    keys = {AssetCheckKey(grid.asset_key, "verify") for grid in GRIDS.values()}
    job = definitions().resolve_implicit_global_asset_job_def()
    checks = job.get_subset(asset_selection=set(), asset_check_selection=keys)

    def checked():
        found = checks.execute_in_process(instance=instance).get_asset_check_evaluations()
        return {each.asset_key.to_user_string(): each for each in found}

    assert "no archive yet" in checked()["record_archive"].metadata["result"].value
    archive(located)
    assert execute("verify_archive", instance).success

    in_archive(located, "DELETE FROM {schema}.record_vistory_p3")
    failed = execute("verify_archive", instance)
    assert "are missing" in failure_of(instance, failed.run_id)
    metadata = failed.failure_data_for_node("verify_archive_step").user_failure_data.metadata
    assert metadata["summary"].records and metadata["totals"].value["missing"]
    assert execute("verify_archive", instance, {"shards": "0-2"}).success
    assert {asset: check.passed for asset, check in checked().items()} == {
        "record_archive": False,
        "relation_archive": True,
        "classification_archive": True,
    }
