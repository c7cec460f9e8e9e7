"""With truncate on, nothing that a user reads says "archive" or "move" of a revision that is deleted."""

import re

import pytest

from archive_pipeline.operations.forecast.page import page
from archive_pipeline.operations.forecast.report import tables
from archive_pipeline.session import observer
from archive_pipeline_tests.defs.runs import everything_said, execute, materialized
from archive_pipeline_tests.support.engine import EAGER
from archive_pipeline_tests.support.fitting import forecast

MISLEADING = re.compile(
    r"Archived|Archiving|moved|moves|would move|(be|period,) archived|archived at keep|[Aa]rchive disk it"
)
ONE_PASS = EAGER | {"shards": 0, "archive_relations": False, "archive_classifications": False}


@pytest.fixture
def truncating(located):
    """Truncate wins over the archive that is configured too."""
    located.configure(extra={"data.truncate": True})
    return located


@pytest.mark.slow
def test_a_dry_run_and_then_a_run_in_dagster(truncating, instance, monkeypatch):
    monkeypatch.setattr(observer, "FIRST_LINE_AFTER_SECONDS", 0)
    config, before = ONE_PASS | {"vacuum": True}, len(truncating.live_rows())
    dry = everything_said(instance, execute("archive_revisions", instance, config | {"dry_run": True}).run_id)
    run_id = execute("archive_revisions", instance, config).run_id
    real, deleted = everything_said(instance, run_id), before - len(truncating.live_rows())

    assert f"A real run would delete permanently: {deleted} revisions." in dry
    assert f"'would delete permanently': '{deleted}'" in dry
    assert f"Deleted permanently: {deleted} revisions." in real
    assert f"'deleted permanently': '{deleted}'" in real
    assert re.search(r"% done, ETA .* \(deleting permanently\)", real)
    shown = materialized(instance, run_id).values()
    assert sum(each["revisions_deleted_for_good"] for each in shown) == deleted > 0
    assert not MISLEADING.findall(dry + real)


@pytest.mark.parametrize(
    "command", [["check"], ["run", "--shards", "0"], ["run", "--shards", "0", "--dry-run"]]
)
def test_the_first_line_of_a_command(truncating, command):
    result = truncating.cli(*command, expect=0)
    assert "delete permanently" in result.stdout.splitlines()[0]
    assert not MISLEADING.findall(result.output)


def test_a_forecast(truncating, instance):
    found = forecast(truncating)
    in_dagster = everything_said(instance, execute("forecast_archive", instance, {"shards": 0}).run_id)

    for text in (page(found), str(tables(found))):
        assert "would delete permanently" in text
        assert not MISLEADING.findall(text)
    assert "would delete permanently" in in_dagster
    assert "revisions to archive" not in in_dagster
    assert found.costs[1].live_wal_bytes > 0 == found.costs[1].archive_bytes == found.costs[1].frozen_bytes
