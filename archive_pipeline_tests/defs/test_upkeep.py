"""Verify, freeze, expire and compact as jobs of their own, and as the jobs of named operations."""

from datetime import UTC, datetime, timedelta

import pytest
from dagster import DagsterInvalidConfigError, Definitions, build_schedule_context

from archive_pipeline.defs.definitions import definitions
from archive_pipeline.defs.sensors.webhook import URL_VARIABLE
from archive_pipeline.execution.operations_file import find_operation
from archive_pipeline.operations.check import check_installation
from archive_pipeline.operations.status import read_job_freshness
from archive_pipeline.session.session import Session
from archive_pipeline.settings.system import PATH_VARIABLE
from archive_pipeline_tests.defs.runs import (
    execute,
    failure_of,
    offered,
    output_of,
    re_execute,
    tick,
    write_operations,
)
from archive_pipeline_tests.operations.expire.conftest import aged
from archive_pipeline_tests.support.cold import with_cold_tier
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.growth import shards_on
from archive_pipeline_tests.support.history import hold, in_archive

OPERATIONS = """
operations:
  proof: {job: verify, cron: "0 6 * * sun", timezone: Europe/Moscow}
  proof_step: {job: verify}
  shrink: {job: compact, cron: "@monthly"}
  cold: {job: freeze, cron: "@daily", older_than_days: 0}
  retention: {job: expire, cron: "@weekly", keep_days: 30, erase_for_good: history older than 30 days}
"""


@pytest.fixture
def store(make_store, monkeypatch):
    store = make_store(shards=2, etalons=0, kinds=("record",), classifier_schema=None)
    monkeypatch.setenv(PATH_VARIABLE, str(store.configure("other")))
    write_operations(store, OPERATIONS)
    return store


def last(store):
    row = journal(store)[-1]
    return row["operation_name"], row["mode"], row["exit_code"]


def overdue_shards(store, name):
    with Session(store.properties) as session:
        rounds = read_job_freshness(session, find_operation(store.properties, name))
    return [shard for each in rounds.overdue(1) for shard in each.shards]


def test_each_has_a_schedule_that_skips_while_it_runs_and_only_its_own_run_config(store, instance):
    Definitions.validate_loadable(defs := definitions())
    repository = defs.get_repository_def()
    context = build_schedule_context(instance, repository_def=repository)
    assert len(repository.schedule_defs) == 4
    assert repository.get_schedule_def("operation_proof_schedule").execution_timezone == "Europe/Moscow"
    for schedule in repository.schedule_defs:
        (request,) = schedule.evaluate_tick(context).run_requests
        job = repository.get_job(schedule.job_name)
        fields = job.run_config_schema.config_type.fields
        assert "keep_single_period" not in fields and not any(f.default_provided for f in fields.values())
        instance.create_run_for_job(job, run_config=request.run_config, tags=job.run_tags)
        assert "is still running" in schedule.evaluate_tick(context).skip_message
    with pytest.raises(DagsterInvalidConfigError):
        execute("operation_retention", instance, {"erase_for_good": "history older than 0 days"})
    listed = output_of(instance, execute("check_operations_file", instance).run_id)["operations"]
    assert [row.data["job"] for row in listed.records] == ["verify", "verify", "compact", "freeze", "expire"]


def test_check_names_each_job_and_what_it_lacks(store):
    with Session(store.properties) as session:
        found = check_installation(session)
    assert any("cold (freeze), retention (expire)" in fact for fact in found.facts)
    [lack] = [note for note in found.notes if note.startswith("The operation")]
    assert "cold (freeze) would be refused" in lack and "data.cold.url" in lack


@pytest.mark.slow
def test_a_named_verify_is_journalled_and_its_faults_reach_the_webhook(store, instance, webhook, monkeypatch):
    monkeypatch.setenv(URL_VARIABLE, webhook.url)
    store.add_etalon(3)
    archive(store)
    sound = execute("operation_proof", instance, {"reason": "audit"})
    assert last(store) == ("proof", "verify", "COMPLETED") and overdue_shards(store, "proof") == []
    assert (journal(store)[-1]["dagster_run_id"], journal(store)[-1]["reason"]) == (sound.run_id, "audit")

    opens = datetime.now(UTC) + timedelta(hours=2)
    closed = execute("operation_proof", instance, {"window": f"{opens:%H}:00-{opens:%H}:30 UTC"})
    assert "(verify): STOPPED. Nothing was verified." in output_of(instance, closed.run_id)["result"].value
    assert last(store) == ("proof", "verify", "STOPPED")

    in_archive(store, "DELETE FROM {schema}.record_vistory_p0")
    execute("operation_proof", instance)
    tick("archive_failure_webhook", instance)
    (posted,) = webhook.posted
    assert posted["operation"] == "proof" and "2 revisions are missing" in posted["message"]
    assert last(store) == ("proof", "verify", "FAILED") and overdue_shards(store, "proof") == [0]


@pytest.mark.parametrize(("loaded", "edited"), [("archive", "compact"), ("compact", "archive")])
@pytest.mark.slow
def test_a_job_that_was_changed_in_the_file_is_refused_until_a_reload(store, instance, loaded, edited):
    archive(store)
    store.add_etalon(30)
    write_operations(store, f"operations:\n  a: {{job: {loaded}}}")
    job = definitions().resolve_job_def("operation_a")
    write_operations(store, f"operations:\n  a: {{job: {edited}}}")
    refused = job.execute_in_process(instance=instance, raise_on_error=False)
    assert f"its job is now {edited}. Reload" in failure_of(instance, refused.run_id)
    assert last(store) == ("a", loaded, "REFUSED") and not store.archived_rows()


@pytest.mark.slow
def test_compact_gives_room_back_and_counts_as_done_with_nothing_to_do(make_store, instance, monkeypatch):
    store = make_store(shards=2, etalons=60, payload_bytes=1000, kinds=("record",))
    monkeypatch.setenv(PATH_VARIABLE, str(store.configure("other")))
    write_operations(store, OPERATIONS)
    archive(store)
    planned = execute("compact_store", instance, {"dry_run": True})
    assert output_of(instance, planned.run_id)["Plan"].records and len(journal(store)) == 1
    assert execute("operation_shrink", instance, {"dry_run": True}).success and len(journal(store)) == 1

    assert execute("operation_shrink", instance, {"shards": 1, "allow_locks": True}).success
    assert journal(store)[-1]["bytes"] > 0 and overdue_shards(store, "shrink") == [0]
    assert execute("compact_store", instance, {"allow_locks": True}).success
    assert last(store) == (None, "compact", "COMPLETED") and overdue_shards(store, "shrink") == [0]
    late = store.cli("status", "--operation", "shrink", "--max-age-hours", 1, expect=1)
    assert "No completed compact by shrink in 1 hours on shard 0." in late.stderr

    assert "Nothing was rewritten" in store.cli("run", "--operation", "shrink", expect=0).stdout
    assert last(store) == ("shrink", "compact", "COMPLETED") and overdue_shards(store, "shrink") == []
    refused = store.cli("run", "--operation", "shrink", "--keep-single-period", 1, expect=2)
    assert "keep_single_period is an option of the job archive" in refused.stderr
    assert last(store) == ("shrink", "compact", "REFUSED")


@pytest.mark.slow
def test_freeze(store, instance):
    store.add_etalon(4), store.add_etalon(4, shard=1)
    original = store.snapshot()
    archive(store)
    assert "data.cold.url" in failure_of(instance, execute("operation_cold", instance).run_id)
    assert last(store) == ("cold", "freeze", "REFUSED") and overdue_shards(store, "cold") == [0, 1]
    with_cold_tier(store)
    assert "older_than_days is required" in failure_of(instance, execute("freeze_archive", instance).run_id)

    result = execute("freeze_archive", instance, {"older_than_days": 0, "shards": 1})
    assert "Froze 3 revisions" in output_of(instance, result.run_id)["result"].value
    assert execute("operation_cold", instance).success

    assert len(store.frozen_files()) == 2 and journal(store)[-1]["moved"] == 3
    assert last(store) == ("cold", "freeze", "COMPLETED") and overdue_shards(store, "cold") == []
    store.assert_conserved(original)


@pytest.mark.slow
def test_expire_erases_only_what_the_last_run_listed_and_only_once(store, instance):
    etalon, held = (store.add_etalon(aged(90, 80, 20, 10, 1)) for _ in range(2))
    archive(store)

    def launch(**config):
        return execute("expire_archive", instance, {"keep_days": 30} | config).run_id

    assert "keep_days is required" in failure_of(instance, launch(keep_days=None))
    line = offered(instance, launch())
    assert line["confirm"].startswith("erase 2 revisions")
    for widened in ({"keep_days": 5}, {"confirm": "erase 2 revisions for good"}):
        refused = launch(**line | widened)
        assert "is not valid" in failure_of(instance, refused)
    line = offered(instance, refused)
    hold(store, held)
    assert "has changed since it was listed" in failure_of(instance, launch(**line))
    assert len(store.archived_rows()) == 8

    erased = launch(**offered(instance, launch()), reason="retention")
    assert "1 archived revisions were erased permanently" in output_of(instance, erased)["result"].value
    assert output_of(instance, erased)["json"].value["etalons"][0]["etalon_id"] == str(etalon.id)
    assert (store.archived_revisions(etalon), store.archived_revisions(held)) == ([2, 3, 4], [1, 2, 3, 4])
    assert (journal(store)[-1]["mode"], journal(store)[-1]["reason"]) == ("expire", "retention")
    assert "is not valid" in failure_of(instance, re_execute(instance, erased))

    stopped = launch(max_minutes=1e-9)
    assert output_of(instance, stopped)["next_step"].value == "List again, with more time."


@pytest.mark.slow
def test_a_named_expire_erases_no_more_than_the_file_confirms(store, instance):
    etalon = store.add_etalon(aged(90, 80, 40, 20, 10, 1))
    archive(store)
    shorter = execute("operation_retention", instance, {"keep_days": 29})
    assert "would erase more than operations.yaml confirms" in failure_of(instance, shorter.run_id)
    assert "is required" in failure_of(
        instance, execute("operation_retention", instance, {"keep_days": None}).run_id
    )
    assert (
        "can only erase less"
        in store.cli("run", "--operation", "retention", "--keep-days", 0, expect=2).stderr
    )
    assert (
        "2 archived revisions can be"
        in store.cli("run", "--operation", "retention", "--dry-run", expect=0).stdout
    )
    assert last(store) == ("retention", "expire", "REFUSED") and len(store.archived_rows()) == 5

    assert execute("operation_retention", instance, {"keep_days": 60, "shards": 0}).success
    assert store.archived_revisions(etalon) == [2, 3, 4, 5] and overdue_shards(store, "retention") == [1]
    assert store.cli("run", "--operation", "retention", "--json", expect=0).json["totals"]["erased"] == 1
    assert store.archived_revisions(etalon) == [3, 4, 5] and overdue_shards(store, "retention") == []
    assert last(store) == ("retention", "expire", "COMPLETED")

    job = definitions().resolve_job_def("operation_retention")
    write_operations(store, OPERATIONS.replace("keep_days: 30", "keep_days: 3"))
    unconfirmed = job.execute_in_process(instance=instance, raise_on_error=False)
    assert "erase_for_good: history older than 3 days" in failure_of(instance, unconfirmed.run_id)
    assert "erase_for_good" in store.cli("check").output and len(store.archived_rows()) == 3


@pytest.mark.slow
def test_rebalance_shows_its_plan_or_moves(store, instance, make_database):
    store.add_etalon(3)
    archive(store)
    store.configure([*store.archive_nodes, new := make_database()])

    assert execute("rebalance_archive", instance, {"dry_run": True}).success and shards_on(new) == []
    assert execute("rebalance_archive", instance, {"drain": 0}).success and shards_on(new) == [0, 1]
    assert journal(store, new)[-1]["mode"] == "rebalance"
