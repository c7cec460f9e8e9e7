import pytest

from archive_pipeline.demo.reads import ShardReader
from archive_pipeline.kinds import Kind
from archive_pipeline_tests.support.writes import Revision

YEAR = ("2020-01-01", "2020-12-31 23:59:59.999")
FIRST_HALF = ("2020-01-01", "2020-06-30 23:59:59.999")
SECOND_HALF = ("2020-07-01", "2020-12-31 23:59:59.999")
TO_MIDNIGHT = ("2020-01-01", "2020-07-01")
HALVED_YEAR = [Revision(*YEAR), Revision(*FIRST_HALF), Revision(*SECOND_HALF)]
DRAFT = {"approval": "PENDING", "created_by": "author"}


def reader(store, **viewer):
    return ShardReader(store.connect(), store.platform, Kind.RECORD, 0, **viewer)


@pytest.mark.parametrize(
    ("viewer", "answer"), [({}, 2), ({"user": "other"}, 2), ({"user": "author"}, 3), ({"approver": True}, 3)]
)
def test_a_draft_counts_for_its_author_and_approvers_only(empty_store, viewer, answer):
    etalon = empty_store.add_etalon(
        [
            Revision(create_date="2021-01-01"),
            Revision(*YEAR, create_date="2021-01-02"),
            Revision(*YEAR, **DRAFT),
            Revision(approval="DECLINED"),
        ]
    )
    reads = reader(empty_store, **viewer)
    assert [row[1] for row in reads.get(etalon.id, YEAR[1])] == [answer]
    assert [row[1] for row in reads.get(etalon.id, "2021-01-01")] == [1]
    assert [row[1] for row in reads.timeline(etalon.id)] == [1, answer]


def test_a_get_gives_the_highest_revision_and_the_latest_date(make_store):
    store = make_store(layout=2021, etalons=0)
    etalon = store.add_etalon(
        [Revision(*YEAR, create_date="2021-06-01"), Revision(*FIRST_HALF, create_date="2001-06-01")]
    )
    assert [(row[1], row[4].year) for row in reader(store).get(etalon.id, "2020-02-02")] == [(2, 2021)]
    assert [row[1] for row in reader(store).timeline(etalon.id)] == [1, 2]


def test_a_get_and_a_timeline_visit_every_revision(empty_store):
    wide = Revision(data_b=bytes(1500))
    short, long = (empty_store.add_etalon([wide] * revisions) for revisions in (1, 200))
    connection = empty_store.connect()
    connection.execute("SET enable_seqscan = off")
    reads = ShardReader(connection, empty_store.platform, Kind.RECORD, 0)
    for read in ("get", "timeline"):
        few, many = (reads.buffers(read, etalon_id=etalon.id, date="2020-01-01") for etalon in (short, long))
        assert few + 25 < many


# Revisions, the one that is deleted, and whether a read changes.
DELETIONS = {
    "a repeated period": ([Revision(), Revision()], 1, False),
    "covered by two halves": (HALVED_YEAR, 1, False),
    "covered by halves that meet": (
        [Revision(*YEAR), Revision(*TO_MIDNIGHT), Revision(*SECOND_HALF)],
        1,
        True,
    ),
    "repeated, among halves that meet": ([*[Revision(*TO_MIDNIGHT)] * 2, Revision(*SECOND_HALF)], 1, False),
    "tangled by another origin": (
        [*HALVED_YEAR, Revision(None, "2020-07-01 00:00:00.0009", origin=1, revision=9)],
        1,
        True,
    ),
    "tangled by an inverted period": ([*HALVED_YEAR, Revision("2031-01-01", "2030-01-01")], 1, True),
    "tangled by a draft": ([*HALVED_YEAR, Revision(*TO_MIDNIGHT, **DRAFT)], 1, True),
    "not tangled by a declined one": ([*HALVED_YEAR, Revision(*TO_MIDNIGHT, approval="DECLINED")], 1, False),
    "tangled only by one that is not picked": (
        [Revision("2020-03-01", "2020-03-01"), *HALVED_YEAR],
        2,
        False,
    ),
    "declined": ([Revision(approval="DECLINED"), Revision(*YEAR)], 1, False),
    "shown for one millisecond": (
        [Revision(*YEAR), Revision(*FIRST_HALF), Revision("2020-07-01 00:00:00.001", YEAR[1])],
        1,
        True,
    ),
    "shown only before all dates": ([Revision(), Revision("0001-01-01")], 1, True),
    "under a draft": ([Revision(), Revision(), Revision(**DRAFT)], 2, True),
    "a draft under another's": (
        [Revision(), Revision(**DRAFT), Revision(approval="PENDING", created_by="other")],
        2,
        True,
    ),
    "only the timeline's winner": (
        [
            Revision(*YEAR, create_date="2022-01-01"),
            Revision(*FIRST_HALF, create_date="2021-01-01"),
            Revision(*SECOND_HALF, create_date="2023-01-01"),
        ],
        1,
        True,
    ),
    "only the highest number": ([Revision(), Revision(approval="DECLINED")], 2, True),
    "only the last update": ([Revision(), Revision(create_date="2001-01-01")], 1, True),
}


@pytest.mark.parametrize(("revisions", "deleted", "changes"), DELETIONS.values(), ids=DELETIONS)
def test_the_fingerprint_changes_when_a_read_does(empty_store, revisions, deleted, changes):
    etalon = empty_store.add_etalon(revisions)
    before = empty_store.reads()
    empty_store.query_shards("DELETE FROM {vistory} WHERE revision = %s", [deleted], shard=0)
    after = empty_store.reads()
    assert before.changed(after) == ([(Kind.RECORD, etalon.id)] if changes else [])
    assert (before != after) == changes


def test_the_fingerprint_counts_answers(empty_store):
    empty_store.add_etalon([Revision(), Revision(*YEAR)])
    # Three spans as of a date and three on the timeline, the next revision and the last update.
    assert empty_store.reads().reads == 8
