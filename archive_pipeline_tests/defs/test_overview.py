import re

import pytest
from dagster import AssetKey

from archive_pipeline.defs.definitions import definitions
from archive_pipeline.journal.executions import Status
from archive_pipeline.operations import named_operations, system_parameters
from archive_pipeline.operations.run.plan import start_operation
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.settings.system import PATH_VARIABLE
from archive_pipeline_tests.defs.runs import execute, failure_of, output_of, tick
from archive_pipeline_tests.support.engine import LAUNCH, archive
from archive_pipeline_tests.support.history import hold
from archive_pipeline_tests.support.pausing import pause

SENSOR = "archive_overview_refresh"


@pytest.mark.slow
def test_the_overview_follows_changes_and_the_report_agrees(make_store, instance, monkeypatch):
    store = make_store(shards=1, etalons=6)
    monkeypatch.setenv(PATH_VARIABLE, str(store.configure()))

    def news():
        events = tick(SENSOR, instance).asset_events
        for each in events:
            instance.report_runless_asset_event(each)
        return {name: value.value for each in events for name, value in each.metadata.items()}

    assert news()["archived"] == "0 revisions, 0\N{NO-BREAK SPACE}bytes"
    assert news() == {}
    moved = archive(store, operation_id="*first*").totals.moved
    shown = news()
    assert shown["archived"].startswith(f"{moved:,} revisions, ")
    [row] = (each.data for each in shown["last executions"].records)
    assert row["execution"].startswith(f"COMPLETED: archive. Revisions: {moved:,}. Size: ")
    assert row["execution"].endswith("Selection: all. Keeps: 1 revision, 0 days. Id: *first*.")
    assert shown["wiped records"].startswith("Wiped records have not been counted")

    with Session(store.properties) as session:
        only_records = {"shards": 0, "archive_relations": False, "archive_classifications": False}
        plan = start_operation(session, Parameters.parse(only_records), LAUNCH, partitions={("person", 0)})
        session.archive.journal.finish(plan.operation.execution_id, Status.STOPPED)
        for mode in [system_parameters.MODE, named_operations.MODE] * 5:
            session.archive.journal.add_unbegun("edit", mode, LAUNCH, {}, Status.COMPLETED, "")
    hold(store, store.etalons()[0])
    shown = news()
    backfill, first = (each.data["execution"] for each in shown["last executions"].records)
    assert "Selection: registries person; shards 0; only records." in backfill and "*first*" in first
    assert len(shown["changes of settings and holds"].records) == 5
    status = store.cli("status", "--limit", 2, expect=0).stdout
    assert re.search(r"(?s)registries person.*\*first\*.*Changes of settings and holds.*hold_add", status)

    pause(store, reason="upgrade")
    key = AssetKey("archive_overview")
    job = definitions().resolve_implicit_global_asset_job_def().get_subset(asset_selection={key})
    assert job.execute_in_process(instance=instance).success
    metadata = instance.get_latest_materialization_event(key).asset_materialization.metadata
    assert metadata["pause"].value.endswith("until the job resume is launched. Reason: upgrade")
    assert news() == {}

    run = execute("report_archive", instance, {"since": "01.01.2020"})
    assert output_of(instance, run.run_id)["figures"].value["totals"]["net_revisions"] == moved
    assert "since is required" in failure_of(instance, execute("report_archive", instance).run_id)
