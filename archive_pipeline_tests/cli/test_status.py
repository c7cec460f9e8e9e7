from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA

SILENCE = f"""UPDATE {ARCHIVE_DATA_SCHEMA}.batch_job_execution
              SET status = 'STARTED', end_time = NULL, last_updated = now() - interval '%d s'"""


def test_before_any_operation(store):
    store.configure("live")
    assert "empty" in store.cli("status", expect=0).stdout
    assert store.cli("status", "--max-age-hours", "24", "--json", expect=1).json["overdue_shards"] == [
        0,
        1,
        2,
        3,
    ]


def test_it_shows_the_journal_with_users_text_as_text(store):
    store.configure("live")
    report = archive(store, operation_id="[bold]night:smile:")
    [row] = [line.split() for line in store.cli("status", expect=0).stdout.splitlines() if "night" in line]
    assert row[:3] == ["[bold]night:smile:", "archive", "COMPLETED"]
    assert row[-2:] == ["12/12", f"{report.totals.moved:,}"]


def test_max_age_names_the_shards_without_a_recent_complete_pass(store):
    store.configure("live")
    archive(store)
    store.cli("status", "--max-age-hours", "0.5", expect=0)
    store.query(f"UPDATE {ARCHIVE_DATA_SCHEMA}.batch_pass_execution SET end_time = now() - interval '1 h'")
    archive(store, shards="0,2")
    archive(store, dry_run=True)
    assert "shard 1, 3." in store.cli("status", "--max-age-hours", "0.5", expect=1).stderr


def test_a_silent_execution_is_failed_after_30_seconds(store):
    store.configure("live")
    archive(store, shards=0)
    for seconds, status in ((0, "STARTED"), (30, "FAILED")):
        store.query(SILENCE % seconds)
        assert store.cli("status", "--json", expect=0).json["executions"][0]["status"] == status
        assert journal(store)[0]["status"] == status


def test_a_user_who_may_only_read_the_journal_sees_the_same(store):
    store.configure("live")
    archive(store, shards=0)
    store.query(SILENCE % 30)
    store.configure("live", user=store.create_user("GRANT pg_read_all_data TO {user}"))
    assert store.cli("status", "--json", expect=0).json["executions"][0]["status"] == "FAILED"
