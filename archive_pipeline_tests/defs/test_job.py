import pytest
from dagster import AssetKey, DagsterEventType

from archive_pipeline.defs.assets.partitions import CLASSIFIERS, REGISTRIES, SHARDS
from archive_pipeline.defs.in_process import archive_in_process
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.settings.system import PATH_VARIABLE
from archive_pipeline_tests.defs.runs import execute, failure_of, gist_of, materialized
from archive_pipeline_tests.support.engine import EAGER, journal

RECORDS = EAGER | {"archive_relations": False, "archive_classifications": False}


@pytest.mark.shards(4)
@pytest.mark.slow
def test_each_examined_partition_shows_its_counts(located, instance):
    revisions = len(located.live_rows())
    result = execute("archive_revisions", instance, EAGER)

    assert result.success
    shown = materialized(instance, result.run_id)
    assert {key for asset, key in shown if asset == "record_archive"} == {
        f"{etalon.name}|{etalon.shard}" for etalon in located.etalons()
    }
    (execution,) = journal(located)
    assert sum(each["revisions_examined"] for each in shown.values()) == revisions
    assert sum(each["revisions_moved"] for each in shown.values()) == len(located.archived_rows()) > 0
    assert sum(each["bytes_freed"] for each in shown.values()) == execution["bytes"] > 0
    assert (execution["launched_by"], execution["dagster_run_id"]) == ("Dagster UI", result.run_id)
    assert instance.get_dynamic_partitions(SHARDS) == ["0", "1", "2", "3"]
    assert set(instance.get_dynamic_partitions(REGISTRIES)) == set(located.recipe.registry_names)
    assert set(instance.get_dynamic_partitions(CLASSIFIERS)) == set(located.recipe.classifier_names)

    events = [
        entry.dagster_event for entry in instance.all_logs(result.run_id, DagsterEventType.ENGINE_EVENT)
    ]
    (summary,) = filter(None, (event.engine_event_data.metadata.get("summary") for event in events))
    assert summary.records[-1].data["moved"] == f"{execution['moved']:,}"
    assert any(f"COMPLETED. Moved {execution['moved']:,} revisions (" in each.message for each in events)
    assert gist_of(instance, result.run_id) == ("archive", "completed", f"{execution['moved']:,} moved")


@pytest.mark.slow
def test_a_quiet_night_costs_events_for_its_passes_and_not_for_its_partitions(
    make_store, instance, monkeypatch
):
    store = make_store(etalons=120, registries=30, revisions=2, shards=2)
    monkeypatch.setenv(PATH_VARIABLE, str(store.configure()))
    config = RECORDS | {"keep_single_period": 10, "keep_multi_period": 10}
    first = execute("archive_revisions", instance, config)
    assert len(materialized(instance, first.run_id)) > 30
    store.add_etalon(30, name="person", shard=1)

    second = execute("archive_revisions", instance, config)

    assert list(materialized(instance, second.run_id)) == [("record_archive", "person|1")]
    assert len(instance.all_logs(second.run_id)) < 50
    assert instance.get_runs_count() == 2


def test_a_dry_run_turns_nothing_green(located, instance):
    result = execute("archive_revisions", instance, RECORDS | {"dry_run": True})
    assert result.success
    assert not materialized(instance, result.run_id)
    mode, outcome, count = gist_of(instance, result.run_id)
    assert (mode, outcome) == ("dry_run", "completed") and count.endswith(" would move")


@pytest.mark.slow
def test_a_stopped_operation_succeeds_and_its_unfinished_pass_stays_grey(located, instance):
    slow = {"max_revisions_per_second": 1, "max_minutes": 0.01}
    result = execute("archive_revisions", instance, RECORDS | slow)
    assert result.success
    assert [each["status"] for each in journal(located)] == ["STOPPED"]
    assert gist_of(instance, result.run_id)[:2] == ("archive", "stopped")
    assert not materialized(instance, result.run_id)


@pytest.mark.slow
@pytest.mark.shards(4)
def test_a_failed_pass_fails_the_run_with_the_reports_message(located, instance):
    execute("archive_revisions", instance, RECORDS | {"shards": 0})
    table = located.archive_table().as_string()
    located.query(f"ALTER TABLE {table} ADD CONSTRAINT no_room CHECK (shard <> 2)")

    result = execute("archive_revisions", instance, RECORDS)

    assert not result.success
    execution = journal(located)[-1]
    assert execution["status"] == "FAILED"
    assert failure_of(instance, result.run_id) == execution["exit_message"]
    assert "no_room" in execution["exit_message"]
    assert {key[-1] for key in instance.get_materialized_partitions(AssetKey("record_archive"))} == {"0", "1"}


@pytest.mark.slow
def test_bad_run_config_gets_our_message_and_touches_nothing(located, instance):
    for config, message in [
        ({"keep_single_period": -1}, "keep_single_period: it must be greater than or equal to 0"),
        ({"registries": None}, "registries: it is empty"),
        ({"registries": "persn"}, "Did you mean person?"),
    ]:
        assert message in failure_of(instance, execute("archive_revisions", instance, config).run_id)
    assert not located.archived_rows()


def test_a_new_run_is_refused_while_a_thread_limit_is_0(located, instance):
    located.configure(extra={"data.threads": 0})
    assert "from 1 to 256" in failure_of(instance, execute("archive_revisions", instance, EAGER).run_id)
    assert not located.archived_rows()


@pytest.mark.slow
def test_a_name_that_no_partition_can_have_is_archived_all_the_same(empty_store, instance, monkeypatch):
    monkeypatch.setenv(PATH_VARIABLE, str(empty_store.configure()))
    odd = empty_store.add_etalon(3, name="a|b", shard=0)
    empty_store.add_etalon(3, name="person", shard=0)
    result = execute("archive_revisions", instance, RECORDS)
    assert empty_store.live_revisions(odd) == [3]
    assert list(materialized(instance, result.run_id)) == [("record_archive", "person|0")]


def test_in_process_it_returns_the_report_and_tells_the_progress(store):
    class Progress(Observer):
        def progress(self, fraction, activity):
            fractions.append(fraction)

    fractions = []
    with Session(store.configure()) as session:
        report = archive_in_process(session, Parameters.parse(EAGER), Progress())
    assert report.totals.moved == len(store.archived_rows()) > 0
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1
    assert journal(store)[0]["dagster_run_id"] is None
