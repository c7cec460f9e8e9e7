"""The model's reads notice each kind of harm, or comparing them would prove nothing."""

from decimal import Decimal
from math import inf

import pytest

from archive_pipeline_tests.timeline.model import Revision, reads


def changed_reads(rows, lost):
    before, after = reads(rows), reads([row for row in rows if row.revision != lost])
    return {read[0] for read in before if before[read] != after.get(read)}


def test_one_open_millisecond_changes_the_as_of_read_and_the_timeline():
    rows = [Revision(0, 0, 1, None, None, 1), Revision(0, 0, 2, None, 0, 2), Revision(0, 0, 3, 2000, None, 3)]
    assert changed_reads(rows, lost=1) == {"as of", "timeline", "swept timeline"}


def test_a_covered_revision_of_a_backdated_origin_changes_the_timeline_and_the_last_update():
    rows = [Revision(0, 0, 1, None, None, 9), Revision(0, 0, 2, None, 0, 2), Revision(0, 0, 3, 1000, None, 3)]
    assert changed_reads(rows, lost=1) == {"timeline", "swept timeline", "last update"}


@pytest.mark.parametrize(
    ("other", "changed"),
    [
        ((2000, 9000), set()),
        ((-5000, 1999), {"swept timeline"}),
        ((7000, 7999), {"swept timeline"}),
        ((9000, 7000), {"swept timeline"}),
    ],
    ids=["apart", "an end on a start", "one millisecond", "inverted"],
)
def test_a_covered_revision_changes_the_sweep_only_if_some_origin_tangles_it(other, changed):
    rows = [Revision(0, 0, 1, None, None, 1), Revision(0, 0, 2, None, 0, 2), Revision(0, 0, 3, 1000, None, 3)]
    assert changed_reads([*rows, Revision(0, 1, 9, *other, 4)], lost=1) == changed


def test_the_sweep_cuts_the_periods_of_all_origins():
    rows = [
        Revision(0, "a", 1, 0, 9000, 1),
        Revision(0, "a", 2, 3000, 5999, 2),
        Revision(0, "b", 1, 6000, 7000, 3),
    ]
    assert reads(rows)["swept timeline", 0, "anyone"] == [
        (-inf, None),
        (0, {"a": (1, 1)}),
        (3, {"a": (2, 2)}),
        (6, {"a": (1, 1), "b": (3, 1)}),
        (8, {"a": (1, 1)}),
        (10, None),
    ]


def test_a_declined_revision_changes_only_the_next_number():
    rows = [Revision(0, 0, 1, None, None, 1), Revision(0, 0, 2, None, None, 2, approval="DECLINED")]
    assert changed_reads(rows, lost=2) == {"next revision"}


def test_a_draft_is_read_by_its_author_and_approvers_only():
    answers = reads([Revision(0, 0, 1, None, None, 1), Revision(0, 0, 2, None, None, 2, approval="PENDING")])
    assert answers["as of", 0, "anyone"] == [(-inf, 1)]
    assert answers["as of", 0, "approver"] == answers["as of", 0, ("author", "author")] == [(-inf, 2)]


def test_dates_may_be_given_as_postgres_numerics():
    fetched = Revision(0, 0, 1, Decimal("-Infinity"), Decimal("253402300799999001.000000"), Decimal(5))
    assert fetched == Revision(0, 0, 1, None, 253_402_300_799_999_001, 5)
