"""Every write to a partition changes its `ShardVersion`, and nothing else does."""

from uuid import uuid4

import pytest

from archive_pipeline.archive.frozen import FileState
from archive_pipeline.archive.version import WriteWatch
from archive_pipeline.kinds import Kind
from archive_pipeline.session.session import Session
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.history import in_archive, purge, restore, verify


@pytest.fixture
def store(make_store):
    store = with_cold_tier(make_store(etalons=0, shards=1, kinds=(Kind.RECORD,), classifier_schema=None))
    store.etalons = [store.add_etalon(3) for _ in range(4)]
    archive(store, keep_single_period=2, full_speed=True)
    return store


@pytest.fixture
def partition(store, cleanup):
    return cleanup.enter_context(Session(store.properties)).archive.partition(Kind.RECORD, 0)


def test_every_kind_of_write_changes_it(store, partition):
    restored, purged, purged_frozen, thawed = store.etalons
    file_id = uuid4()

    def write(change):
        with partition.writing_alone() as archived:
            change(archived)
            archived.commit()

    def wipe_and_purge(etalon):
        store.wipe(etalon)
        assert purge(store, etalon, mass_wipe=True).wiped.revisions

    writes = {
        "archive": lambda: archive(store, full_speed=True),
        "restore": lambda: restore(store, restored, full_speed=True),
        "erase rows": lambda: wipe_and_purge(purged),
        "freeze": lambda: freeze(store),
        "erase from a file": lambda: wipe_and_purge(purged_frozen),
        "thaw": lambda: restore(store, thawed, full_speed=True),
        "name a file": lambda: write(lambda archived: archived.files.record(file_id, "draft", 1)),
        "abandon it": lambda: write(lambda each: each.files.end_writing([file_id], FileState.ABANDONED)),
    }
    for name, act in writes.items():
        before = partition.version()
        act()
        assert partition.version() != before, name

    # A commit with no write still locks a row. Without that WAL it would not wait for a synchronous standby.
    lockers = "SELECT sum(xmax::text::bigint) FROM {schema}.archived_count"
    before, locked_before = partition.version(), in_archive(store, lockers)
    write(lambda archived: archived.files.forget([uuid4()]))
    assert partition.version() == before
    assert in_archive(store, lockers) != locked_before


def test_a_watch_tells_its_own_batches_from_others_and_none_waits(store, partition):
    watch, no_wait = WriteWatch(partition.version()), {"lock_timeout": "50ms"}
    [earlier] = partition.counts()

    def record_an_origin(batch):
        batch.record_origins(f"{{{uuid4()}}}", f"{{{uuid4()}}}", ["name"], ["{}"] * 4)

    with partition.writing_batch(earlier, no_wait) as stalled:
        # This locks the only row of the version, until it is rolled back.
        stalled.count(earlier, 1)
        for wrote in (False, True, True):
            before = partition.version()
            with partition.writing_batch("ours", no_wait) as batch:
                assert batch.changes_by_others(watch) == 0
                if wrote:
                    record_an_origin(batch)
                batch.commit()
            assert (partition.version() != before) == wrote
    assert watch.is_undisturbed(partition.version())
    assert not verify(store).faults

    # This is how release 0.2.0 announces that it has erased frozen revisions.
    in_archive(store, "UPDATE {schema}.archived_count SET revisions = revisions WHERE operation_id = 'ours'")
    assert not watch.is_undisturbed(partition.version())
