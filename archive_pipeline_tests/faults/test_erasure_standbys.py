"""No failover undoes what a purge or an expire relied on, or what its receipt says."""

import pytest

from archive_pipeline.session import standbys
from archive_pipeline_tests.conftest import SERVER_SETTINGS
from archive_pipeline_tests.faults.scene import RECORDS_ONLY
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.history import Notices, hold, in_archive, in_background, purge
from archive_pipeline_tests.support.retention import expire
from archive_pipeline_tests.support.servers import QuickPostgres
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

GROUNDS, ERASURE = "has not flushed the changes", "has not flushed the erasure"
DISCONNECT = "SELECT pg_create_physical_replication_slot('away', true)"
DROP = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots"


@pytest.fixture(scope="module")
def own_server():
    with QuickPostgres(SERVER_SETTINGS) as server:
        yield server


@pytest.fixture
def primary(own_server):
    """A server on which an inactive slot may stand for a standby that is down."""
    yield own_server
    query(own_server.database(), DROP)


def erasable(store, command):
    """An etalon with two archived revisions, and a function that erases them with the command."""
    etalon = store.add_etalon(3)
    archive(store)
    if command is expire:
        return etalon, lambda **options: expire(store, **options)
    store.wipe(etalon)
    return etalon, lambda **options: purge(store, etalon, **options)


@pytest.mark.parametrize("command", [purge, expire])
def test_nothing_is_erased_before_the_live_standbys_have_its_grounds(
    make_store, primary, monkeypatch, command
):
    store, notices = make_store(servers=[primary], etalons=0, **RECORDS_ONLY), Notices()
    store.configure("other")
    etalon, erase = erasable(store, command)
    store.query(DISCONNECT)
    with monkeypatch.context() as patch:
        patch.setattr(standbys, "PATIENCE_SECONDS", 0)
        receipt = erase()
    assert receipt.status == "FAILED" and GROUNDS in receipt.message

    erasing = in_background(erase, observer=notices)
    notices.wait_for(GROUNDS)
    holding = in_background(hold, store, etalon, observer=(of_hold := Notices()))
    of_hold.wait_for("'away'")
    store.query(DROP)

    holding.result(30)
    assert erasing.result(30).status == "COMPLETED" and store.archived_revisions(etalon) == [1, 2]


@pytest.mark.parametrize(
    ("command", "tier"), [(purge, "postgresql"), (expire, "postgresql"), (purge, "frozen")]
)
def test_no_receipt_is_completed_before_the_archives_standbys_have_the_erasure(
    make_store, make_database, primary, monkeypatch, command, tier
):
    store = with_cold_tier(make_store(etalons=0, **RECORDS_ONLY), make_database(primary))
    etalon, erase = erasable(store, command)
    if tier == "frozen":
        freeze(store)
    in_archive(store, DISCONNECT)
    monkeypatch.setattr(standbys, "BRIEF_WAIT_SECONDS", 0)
    monkeypatch.setattr(standbys, "PATIENCE_SECONDS", 0)

    # The second time, PostgreSQL has nothing left to erase.
    for receipt in (erase(), erase()):
        assert receipt.status == "FAILED" and "inactive slot 'away'" in receipt.message

    in_archive(store, DROP)
    assert erase().status == "COMPLETED" and store.archived_revisions(etalon) == []


def test_a_purge_that_is_stopped_in_the_wait_exits_with_1(make_store, make_database, primary):
    store = make_store(etalons=0, **RECORDS_ONLY)
    store.configure(make_database(primary))
    etalon, _ = erasable(store, purge)
    in_archive(store, DISCONNECT)

    purging = in_background(store.cli, "purge", "--yes", "--etalon", etalon.id, expect=1)
    wait_until(lambda: not store.archived_rows(), "the purge to erase")
    in_archive(store, "UPDATE {schema}.batch_job_execution SET status = 'STOPPED' WHERE status = 'STARTED'")

    assert "(purge): STOPPED" in purging.result(60).output


@pytest.mark.parametrize("side", ["live", "archive"])
def test_a_failover_during_the_wait(make_server, make_replica, make_store, make_database, side):
    """The journal is on another node, so it survives."""
    primary, notices = make_server(), Notices()
    store = make_store(servers=[primary] if side == "live" else None, etalons=0, **RECORDS_ONLY)
    store.configure([make_database(), make_database(primary if side == "archive" else None)])
    etalon = store.add_etalon(3)
    archive(store)
    standby = make_replica(primary)

    with standby.frozen() as receiver:
        store.wipe(etalon)
        purging = in_background(purge, store, etalon, observer=notices)
        notices.wait_for(GROUNDS if side == "live" else ERASURE)
        standby.take_over(receiver)
        receipt = purging.result(90)

    assert store.archived_revisions(etalon) == [1, 2]
    if side == "live":
        assert (receipt.wiped.revisions, store.live_revisions(etalon)) == (0, [3])
    else:
        assert receipt.status == journal(store)[-1]["status"] == "FAILED" and "failed over" in receipt.message
        assert purge(store, etalon).status == "COMPLETED" and store.archived_rows() == []
