import re

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.journal.executions import Launch
from archive_pipeline.reports.report import size
from archive_pipeline_tests.support import engine
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA

SILENCE = f"""UPDATE {ARCHIVE_DATA_SCHEMA}.batch_job_execution
              SET status = 'STARTED', end_time = NULL, last_updated = now() - interval '%d s'"""


@pytest.mark.shards(4)
def test_before_any_operation(store):
    store.configure("live")
    assert "empty" in store.cli("status", expect=0).stdout
    assert store.cli("status", "--max-age-hours", "24", "--json", expect=1).json["overdue_shards"] == [
        0,
        1,
        2,
        3,
    ]


@pytest.mark.slow
@pytest.mark.shards(4)
def test_it_shows_the_journal_with_users_text_as_text(store):
    store.configure("live")
    report = archive(store, operation_id="[bold]night:smile:")
    [row] = [line.split() for line in store.cli("status", expect=0).stdout.splitlines() if "night" in line]
    assert row[:3] == ["[bold]night:smile:", "archive", "COMPLETED"]
    assert row[-4:] == ["12/12", f"{report.totals.moved:,}", *size(report.totals.bytes).split()]


@pytest.mark.shards(4)
@pytest.mark.slow
def test_max_age_names_the_shards_without_a_recent_complete_pass(store):
    store.configure("live")
    archive(store)
    store.cli("status", "--max-age-hours", "0.5", expect=0)
    store.query(f"UPDATE {ARCHIVE_DATA_SCHEMA}.batch_pass_execution SET end_time = now() - interval '1 h'")
    archive(store, shards="0,2")
    archive(store, dry_run=True)
    complaint = store.cli("status", "--max-age-hours", "0.5", expect=1).stderr
    assert "on shard 1, 3." in complaint and "  relations: shard 1,3\n" in complaint


@pytest.mark.slow
@pytest.mark.shards(4)
def test_max_age_names_what_a_narrow_run_left(store):
    store.configure("live")
    archive(store, registries="person,org", archive_classifications=False, shards="0-3")

    result = store.cli("status", "--max-age-hours", "1", "--json", expect=1)

    with_product = sorted({each.shard for each in store.etalons() if each.name == "product"})
    assert "  records of product: shard " in result.stderr
    assert "  classifications: shard 0-3\n" in result.stderr
    assert {"kind": "record", "scopes": ["product"], "periods": None, "shards": with_product} in result.json[
        "overdue"
    ]
    assert result.json["last_passes"] == dict.fromkeys("0123")


@pytest.mark.shards(4)
@pytest.mark.slow
def test_a_named_operation_has_its_own_executions_and_is_judged_by_its_own_selection(store, monkeypatch):
    store.configure("live")
    (store.directory / "operations.yaml").write_text(
        "operations:\n  people: {registries: person, shards: 0-1}\n  firms: {registries: org}\n"
    )
    archive(store, shards=3, operation_id="unnamed")
    monkeypatch.setattr(engine, "LAUNCH", Launch("tester", operation="people"))
    archive(store, registries="person", shards="0-1", operation_id="monday")
    with pytest.raises(Refusal):
        archive(store, registries="persn", operation_id="tuesday")

    shown = store.cli("status", "--operation", "people", "--max-age-hours", "1", expect=0).stdout
    assert [line.split()[:4] for line in shown.splitlines()[2:4]] == [
        ["tuesday", "people", "archive", "REFUSED"],
        ["monday", "people", "archive", "COMPLETED"],
    ]
    assert "unnamed" not in shown and "Did you mean person?" in shown

    firms = store.cli("status", "--operation", "firms", "--max-age-hours", "1", expect=1)
    assert "no execution of firms" in firms.stdout and "records of org: shard" in firms.stderr
    assert "Did you mean people?" in store.cli("status", "--operation", "peple", expect=2).stderr


@pytest.mark.shards(4)
@pytest.mark.slow
def test_a_silent_execution_is_failed_after_30_seconds(store):
    store.configure("live")
    archive(store, shards=0)
    for seconds, status in ((0, "STARTED"), (30, "FAILED")):
        store.query(SILENCE % seconds)
        assert store.cli("status", "--json", expect=0).json["executions"][0]["status"] == status
        assert journal(store)[0]["status"] == status


@pytest.mark.slow
@pytest.mark.shards(4)
def test_a_user_who_may_only_read_the_journal_sees_the_same(store):
    store.configure("live")
    archive(store, shards=0)
    store.query(SILENCE % 30)
    store.configure("live", user=store.create_user("GRANT pg_read_all_data TO {user}"))
    assert store.cli("status", "--json", expect=0).json["executions"][0]["status"] == "FAILED"


@pytest.mark.slow
def test_it_shows_name_selection_and_keeps_at_any_width(make_store, monkeypatch):
    store = make_store(shards=3, etalons=3)
    store.configure("live")
    monkeypatch.setattr(engine, "LAUNCH", Launch("tester", operation="nightly"))
    archive(store, shards="0-1", archive_relations=False, keep_multi_period=50, keep_days=90)
    with pytest.raises(Refusal):
        archive(store, registries="persno")

    for width in (80, 120, 200):
        environment = {"TTY_COMPATIBLE": 1, "NO_COLOR": 1, "COLUMNS": width}
        shown = re.sub(r"\x1b\[\d*m", "", store.cli("status", env=environment, expect=0).stdout)
        assert max(map(len, shown.splitlines())) <= width
        for words in (
            "nightly",
            "shards 0-1; no relations",
            "single 1, multi 50, 90 days",
            "registries persno",
        ):
            assert words in " ".join(shown.split()), shown
