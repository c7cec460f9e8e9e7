"""Plain revisions take a faster way back, with the same guarantees."""

from functools import partial

import pytest

from archive_pipeline.operations.restore import pages
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.history import (
    AfterEachPage,
    assert_books_exact,
    in_archive,
    orphans,
    restore,
)
from archive_pipeline_tests.support.proxy import COMMIT
from archive_pipeline_tests.support.writes import Revision

pytestmark = [pytest.mark.usefixtures("by_heap"), pytest.mark.no_classifiers]
PLAIN_INSERT = b"WITH inserted AS"


@pytest.fixture(autouse=True)
def finishing_during_the_next_batch(monkeypatch):
    monkeypatch.setattr(pages, "SETTLE_TOGETHER", 1)


def once_after_the_first_batch(action):
    return AfterEachPage(lambda page: page == 1 and action())


@pytest.mark.parametrize("layout", [2020, 2021])
def test_they_come_back_unchanged(make_store, make_proxy, layout):
    store = make_store(etalons=2, shards=1, layout=layout, classifier_schema=None)
    proxy, original = make_proxy(store.nodes[0]), store.snapshot()
    store.configure("other", live=[proxy.database])
    archived, inserts = archive(store).totals, proxy.on(PLAIN_INSERT, lambda: None, times=1000)

    totals = restore(store).totals

    assert (totals.moved, totals.bytes) == (archived.moved, archived.bytes)
    assert inserts.fired >= archived.moved / 3
    assert (store.snapshot(), store.archived_rows()) == (original, [])
    assert_books_exact(store)


@pytest.mark.slow
@pytest.mark.shards(4)
@pytest.mark.parametrize("event", ["a run", "a merge", "a wipe", "a rewrite"])
def test_live_copies_that_leave_before_their_batch_is_finished_lose_nothing(empty_store, event):
    store = empty_store
    etalon, survivor = store.add_etalon(11), store.add_etalon(1, shard=1)
    store.configure("other")
    archive(store)
    action = {
        "a run": lambda: archive(store),
        "a merge": lambda: store.merge(etalon, into=survivor),
        "a wipe": lambda: store.wipe(etalon),
        "a rewrite": lambda: store.query_shards("VACUUM FULL {vistory}"),
    }[event]

    assert restore(store, observer=once_after_the_first_batch(action)).status == "COMPLETED"

    found = store.live_revisions(etalon), store.archived_revisions(etalon)
    assert found == (([], [*range(1, 11)]) if event == "a wipe" else ([*range(1, 12)], []))
    assert orphans(store) == []
    assert_books_exact(store)


@pytest.mark.slow
@pytest.mark.parametrize("sender", ["client", "server"], ids=["a commit", "its answer"])
@pytest.mark.parametrize(("side", "following"), [("live", PLAIN_INSERT), ("archive", b"WITH gone AS")])
def test_a_lost_commit_counts_each_revision_once(
    make_store, make_database, make_proxy, side, following, sender
):
    store, database = make_store(etalons=0, shards=1, classifier_schema=None), make_database()
    proxies = {"live": make_proxy(store.nodes[0]), "archive": make_proxy(database)}
    store.configure(database, live=[proxies["live"].database], archive_via=[proxies["archive"].database])
    etalon = store.add_etalon(11)
    archive(store)
    cut = proxies[side].on(COMMIT, following=following, sender=sender)

    totals = restore(store).totals

    assert (cut.fired, totals.revisions, totals.moved) == (1, 10, 10)
    assert (store.live_revisions(etalon), store.archived_rows()) == ([*range(1, 12)], [])
    assert_books_exact(store)


def test_one_operation_comes_back_alone_unless_it_tangles_an_etalon(empty_store):
    store = empty_store
    until_july, from_july = Revision("2020-01-01", "2020-07-01"), Revision("2020-07-01", "2020-12-31")
    year = Revision("2020-01-01", "2020-12-31")
    ordinary, tangled = store.add_etalon(3), store.add_etalon([until_july, year, year, year])
    store.configure("other")
    archive(store, operation_id="first")
    # This edit starts where the first revision ends. The second revisions pass for another operation's.
    store.append(tangled, from_july), store.append(ordinary)
    in_archive(store, "UPDATE {schema}.record_vistory SET archive_operation_id = 'second' WHERE revision = 2")
    in_archive(
        store,
        "UPDATE {schema}.archived_count SET revisions = revisions - 2;"
        "INSERT INTO {schema}.archived_count VALUES ('record', 0, 'second', 2)",
    )

    assert restore(store, operation_id="first").status == "COMPLETED"

    assert [store.archived_revisions(each) for each in (ordinary, tangled)] == [[2], []]
    assert_books_exact(store)


def test_revisions_with_fewer_columns_get_the_new_columns_default(empty_store):
    store = empty_store
    store.add_etalon(5)
    store.configure("other")
    archive(store)
    store.query_nodes("ALTER TABLE {vistory} ADD COLUMN quality int DEFAULT 7")
    store.add_etalon(5)
    archive(store)

    assert restore(store).totals.moved == 8

    assert store.query_nodes("SELECT quality, count(*) FROM {vistory} GROUP BY 1") == [(7, 10)]


@pytest.mark.slow
@pytest.mark.shards(4)
@pytest.mark.parametrize("when", ["before", "meanwhile"])
def test_a_merge_that_has_copied_only_the_revisions_keeps_them_archived(empty_store, monkeypatch, when):
    monkeypatch.setattr(pages, "SETTLE_TOGETHER", 100)
    store = empty_store
    etalon = store.add_etalon(4)
    store.configure("other")
    archive(store)
    [(copy,)] = store.query_shards(
        """SELECT (to_jsonb(v) || '{{"shard": 1}}')::text FROM {vistory} v""", shard=0
    )
    insert = "INSERT INTO {vistory} SELECT * FROM jsonb_populate_record(NULL::{vistory}, %s::jsonb)"
    begin_to_merge = partial(store.query_shards, insert, [copy], shard=1)
    if when == "before":
        begin_to_merge()

    restore(store, observer=once_after_the_first_batch(begin_to_merge if when == "meanwhile" else list))

    assert store.archived_revisions(etalon) == [1, 2, 3]
