"""verify is journalled, and in limited time takes what has been unverified the longest."""

from datetime import UTC, datetime, timedelta

import pytest

from archive_pipeline.errors import Failure
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.journal.verifications import VerificationState, record_examination
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.status import read_freshness, read_verification_summary
from archive_pipeline.postgres.stop import Stop
from archive_pipeline.session.execution import INTERRUPTED
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.store.archive_record import SCHEMA
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.history import in_archive, verify
from archive_pipeline_tests.support.released import released_cli

pytestmark = pytest.mark.shards(4)

AN_HOUR = {"max_minutes": 60}
IDENTITY = f"SELECT obj_description('{SCHEMA}'::regnamespace, 'pg_namespace')"


@pytest.fixture
def store(make_store):
    """Shard n has n + 1 archived revisions."""
    store = make_store(etalons=0, kinds=(Kind.RECORD,), classifier_schema=None)
    for shard in range(4):
        store.add_etalon(shard + 2, shard=shard)
    store.configure("other")
    archive(store, archive_relations=False, archive_classifications=False)
    return store


@pytest.fixture
def within(store, monkeypatch):
    """`within(2)` verifies with a deadline in the third partition. It gives the shards begun too."""

    def run(partitions, too_large=(), **parameters):
        begun, deadline = [], []

        def counted(_, partition):
            begun.append(partition.number)
            if len(begun) > partitions or begun[-1] in too_large:
                Stop.request(*deadline)

        with monkeypatch.context() as patch, FaultPoint.TIER_READ.injecting(counted):
            patch.setattr(Stop, "request_in", lambda stop, _, reason, __: deadline.extend([stop, reason]))
            return verify(store, **AN_HOUR | parameters), begun

    return run


def assurance(store):
    with Session(store.properties) as session:
        return read_verification_summary(session)


def interrupt(session, _):
    session.stop.request(INTERRUPTED)


def test_it_is_journalled_with_its_outcome_and_leaves_the_identity(store):
    def identity():
        return store.query(IDENTITY), in_archive(store, "SELECT count(*) FROM {schema}.archive_history")

    before = identity()
    sound = verify(store)
    in_archive(store, "DELETE FROM {schema}.record_vistory_p2 WHERE revision = 1")
    verify(store, shards="2-3")

    keys = ("mode", "status", "passes_done", "passes", "revisions", "exit_message")
    assert [[row[key] for key in keys] for row in journal(store)[1:]] == [
        ["verify", "COMPLETED", 4, 4, 10, ""],
        ["verify", "FAILED", 2, 2, 6, "Found faults: 1 missing."],
    ]
    assert (sound.operation_id, sound.notes) == (journal(store)[1]["operation_id"], [])
    assert identity() == before and before[0][0][0]


@pytest.mark.slow
def test_it_disturbs_no_mark_and_counts_for_no_pass(store):
    def last_passes():
        with Session(store.properties) as session:
            return read_freshness(session, Parameters()).last_passes

    records = {"archive_relations": False, "archive_classifications": False}
    before = last_passes()
    verify(store)
    assert last_passes() == before
    assert archive(store, **records).totals.etalons == 0
    store.append(store.etalons(shard=1)[0])
    verify(store)
    assert archive(store, **records).totals.etalons == 1


@pytest.mark.slow
def test_short_runs_take_the_never_verified_and_then_the_oldest(store, within):
    verify(store, shards=1)
    verify(store, shards=0)

    report, begun = within(1)
    assert begun == [2, 3]
    document = report.as_json()
    assert (document["status"], document["totals"]["revisions"], document["revisions_left"]) == (
        "STOPPED",
        3,
        7,
    )
    assert document["partitions_left"] == ["record shard 3", "record shard 1", "record shard 0"]
    assert "1 of 4 partitions" in report.headline and "3, with 7, were NOT verified" in report.headline
    assert (journal(store)[-1]["status"], journal(store)[-1]["passes_done"]) == ("STOPPED", 1)
    assert assurance(store).as_json()["oldest_verified_at"] is None

    assert within(2)[1] == [3, 1, 0]
    assert assurance(store).oldest[0].shard == 0
    report, begun = within(4)
    assert (begun, report.as_json()["status"]) == ([0, 2, 3, 1], "OK")


@pytest.mark.slow
def test_a_partition_that_outlasts_the_time_lets_the_others_go_first_until_there_is_more(store, within):
    report, begun = within(4, too_large=[0])
    assert begun == [0] and "too short even for record shard 0" in report.notes[0]

    report, begun = within(4, too_large=[0])
    assert begun == [1, 2, 3, 0] and "verify --shards 0" in report.notes[0]
    assert [each.shard for each in assurance(store).too_large] == [0]
    # It has the whole time again once it has waited the longest.
    assert within(4, too_large=[0])[1] == [0]
    assert within(1)[1] == [1, 2]

    assert within(1, max_minutes=120)[1] == [0, 2]
    assert assurance(store).too_large == []


@pytest.mark.slow
def test_ctrl_c_is_no_sign_of_a_large_partition(store, inject):
    inject(FaultPoint.TIER_READ, interrupt)
    assert verify(store, **AN_HOUR).status == "STOPPED"
    assert assurance(store).states == [VerificationState(Kind.RECORD, shard) for shard in range(4)]


@pytest.mark.slow
def test_a_fault_stands_until_the_whole_partition_is_found_sound(store, within):
    verify(store)
    in_archive(store, "UPDATE {schema}.archived_count SET revisions = revisions + 1 WHERE shard = 0")
    report, _ = within(1)
    assert report.as_json()["status"] == journal(store)[-1]["status"] == "FAILED"
    assert "are missing" in report.headline and "were NOT verified" in report.headline
    in_archive(store, "UPDATE {schema}.archived_count SET revisions = revisions - 1 WHERE shard = 0")

    report, begun = within(3)
    assert begun == [1, 2, 3, 0] and "found faults in record shard 0" in report.notes[0]
    found = assurance(store).as_json()
    assert (found["with_faults"], found["oldest_verified_at"]) == (1, None)

    within(1)
    assert assurance(store).faulty == []


def test_damage_that_is_found_just_before_the_stop_is_reported(store, inject):
    in_archive(store, "UPDATE {schema}.record_vistory_p0 SET created_by = 'edited'")
    inject(FaultPoint.TIER_READ, interrupt)
    report = verify(store)
    assert (report.faults, report.status, report.revisions.total()) == ({"damaged": 1}, "FAILED", 0)
    assert [each.shard for each in assurance(store).faulty] == [0]


@pytest.mark.slow
def test_a_verification_that_began_earlier_clears_no_later_fault(store):
    now = datetime.now(UTC)
    with Session(store.properties) as session:
        for began, faults in ((now, 2), (now - timedelta(hours=1), 0)):
            found = VerificationState(Kind.RECORD, 1, began, faults=faults)
            record_examination(session.archive.journal, 1, found, whole=True)
    assert [(each.shard, each.faults) for each in assurance(store).faulty] == [(1, 2)]


@pytest.mark.slow
def test_a_dropped_table_and_an_error_leave_nothing_looking_verified(store):
    def unreadable(*_):
        raise Failure("Unreadable.")

    with FaultPoint.TIER_READ.injecting(unreadable), pytest.raises(Failure):
        verify(store)
    assert (journal(store)[-1]["status"], journal(store)[-1]["exit_message"]) == ("FAILED", "Unreadable.")
    assert len(assurance(store).never_verified) == 4

    verify(store)
    in_archive(store, "DROP TABLE {schema}.record_vistory")
    verify(store)
    assert len(assurance(store).faulty) == 4


def test_outside_its_window_it_verifies_nothing_and_says_so(store):
    opens = datetime.now(UTC) + timedelta(hours=2)
    report = verify(store, window=f"{opens:%H:%M}-{opens + timedelta(hours=1):%H:%M} UTC")
    assert "(verify): STOPPED. Nothing was verified. It is outside the window" in report.headline
    assert report.as_json()["status"] == journal(store)[-1]["status"] == "STOPPED"
    assert len(assurance(store).never_verified) == 4


@pytest.mark.parametrize("obstacle", ["only SELECT", "read-only", "a constraint"])
def test_where_it_may_not_write_it_still_verifies_and_says_so(store, obstacle):
    if obstacle == "only SELECT":
        store.configure("other", user=store.create_user("GRANT pg_read_all_data TO {user}"))
    elif obstacle == "read-only":
        store.query(f'ALTER DATABASE "{store.archive_nodes[0].name}" SET default_transaction_read_only = on')
    else:
        in_archive(store, "ALTER TABLE {schema}.batch_job_execution ADD CHECK (mode <> 'verify')")
    report = verify(store)
    assert (report.as_json()["status"], report.revisions.total()) == ("OK", 10)
    assert "was not journalled" in report.notes[0] and report.as_json()["journalled"] is False
    assert len(journal(store)) == 1 and len(assurance(store).never_verified) == 4


@pytest.mark.slow
def test_on_a_standby_it_still_verifies_and_says_so(make_server, make_replica, make_database, make_store):
    store = make_store(etalons=4)
    primary = make_server()
    database = make_database(primary)
    store.configure(database)
    moved = archive(store).totals.moved
    store.configure(database, archive_via=[make_replica(primary).route(database)])
    report = verify(store)
    assert (report.status, report.revisions.total()) == ("COMPLETED", moved)
    assert "was not journalled" in report.notes[0] and "standby" in report.notes[0]


@pytest.mark.slow
def test_on_an_older_format_it_migrates_nothing_and_says_so(make_store):
    store = make_store(etalons=4)
    store.configure("other")
    released_cli(store, "run", "--keep-single-period", 1)
    result = store.cli("verify", "--json", expect=0)
    assert "not journalled" in result.stderr and "older format" in result.stderr
    assert in_archive(store, "SELECT format_version FROM {schema}.archive_marker") == [(1,)]
    assert len(journal(store)) == 1
    assert "Never verified: 12 of" in store.cli("status", expect=0).stdout


@pytest.mark.slow
def test_a_real_deadline_and_what_status_then_shows(store):
    (store.directory / "operations.yaml").write_text("operations:\n  weekly: {job: verify}")
    verify(store, shards="0-2")
    slowly = ("--max-minutes", 0.03, "--max-revisions-per-second", 0.5)
    stopped = store.cli("verify", *slowly, "--json", expect=0).json
    assert (stopped["status"], stopped["partitions_done"]) == ("STOPPED", 0)
    shown = store.cli("status", "--operation", "weekly", "--max-age-hours", 1, expect=1)
    assert (
        "Never verified: 1 of the archive's 4" in shown.stdout and "even for record shard 3" in shown.stdout
    )
    assert "records: shard 3\n" in shown.stderr

    store.cli("run", "--operation", "weekly", "--reason", "audit", expect=0)
    assert (journal(store)[-1]["operation_name"], journal(store)[-1]["reason"]) == ("weekly", "audit")
    in_archive(
        store, "UPDATE {schema}.verified_partition SET verified_at = now() - interval '50 h' WHERE shard = 2"
    )
    shown = store.cli("status", "--operation", "weekly", "--max-age-hours", 51, "--json", expect=0)
    assert "is 2 days, 2:00:" in shown.stderr and "old: record shard 2" in shown.stderr
    assert shown.json["verification"]["oldest_age_hours"] == pytest.approx(50, abs=0.1)
    late = store.cli("status", "--operation", "weekly", "--max-age-hours", 49, "--json", expect=1)
    assert late.json["overdue_shards"] == [2]

    in_archive(store, "DELETE FROM {schema}.record_vistory_p1")
    store.cli("run", "--operation", "weekly", expect=1)
    shown = store.cli("status", "--operation", "weekly", "--max-age-hours", 1, expect=1)
    assert "found faults in 1 of the archive's 4 partitions: record shard 1" in shown.stdout
