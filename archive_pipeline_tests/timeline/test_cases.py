"""Worked cases: which revisions leave, and why the others stay."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone
from math import inf

import pytest

from archive_pipeline.timeline import Rule, Verdict, to_microseconds
from archive_pipeline_tests.timeline import model
from archive_pipeline_tests.timeline.analyzer import INT64, KEEP_ONE, needed_of, verdicts

LEAVES, KEPT, SKIPPED = Verdict.LEAVES, Verdict.WITHIN_KEEP, Verdict.SKIPPED
HIGHEST, SHOWN, OUT_OF_ORDER = Verdict.HIGHEST, Verdict.SHOWN, Verdict.OUT_OF_ORDER
TANGLED = Verdict.TANGLED

MS = timedelta(milliseconds=1)
JANUARY, APRIL, JULY = (datetime(2024, month, 1, tzinfo=UTC) for month in (1, 4, 7))
ALWAYS = (None, None)
Q1, Q2, HALF_YEAR = (JANUARY, APRIL - MS), (APRIL, JULY - MS), (JANUARY, JULY - MS)
Q1_TO_MIDNIGHT = (JANUARY, APRIL)
INVERTED = (JULY, JANUARY)
CALENDAR = (datetime(1900, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, 999_000, tzinfo=UTC))


def origin(*periods, label=1, created=None, status=None, approval=None):
    """Revisions 1, 2 and so on, created in that order. `status` and `approval` map a revision to its own."""
    return [
        model.Revision(
            etalon=0,
            origin=label,
            revision=number,
            valid_from=valid_from,
            valid_to=valid_to,
            create_date=created[number - 1] if created else number,
            status=(status or {}).get(number, "ACTIVE"),
            approval=(approval or {}).get(number, "APPROVED"),
        )
        for number, (valid_from, valid_to) in enumerate(periods, start=1)
    ]


def days(first, last):
    """From one midnight of January to another."""
    return JANUARY.replace(day=first), JANUARY.replace(day=last)


def check(rows, expected, policy=KEEP_ONE, recent_since=None):
    """Hold both the analyzer and the model to the expected verdicts."""
    assert verdicts(rows, policy, recent_since) == expected
    gone = {row for row, verdict in zip(rows, expected, strict=True) if verdict is LEAVES}
    assert model.leaving(rows, **vars(policy) | {"recent_since": recent_since}) == gone
    assert model.reads(set(rows) - gone) == model.reads(rows)


def test_no_revisions():
    check([], [], recent_since=0)
    assert needed_of([], []) == set()


def test_the_oldest_leave_until_keep_remain():
    check(origin(*[ALWAYS] * 5), [LEAVES, LEAVES, KEPT, KEPT, HIGHEST], Rule(3, 1))


@pytest.mark.parametrize(("keep", "verdict"), [(0, LEAVES), (1, LEAVES), (2, KEPT), (10**30, KEPT)])
def test_keep_from_zero_to_more_than_int64(keep, verdict):
    check(origin(ALWAYS, ALWAYS), [verdict, HIGHEST], Rule(keep, keep))


def test_keep_counts_over_all_origins():
    rows = origin(*[ALWAYS] * 3, created=(1, 3, 5)) + origin(ALWAYS, ALWAYS, label=2, created=(2, 4))
    check(rows, [LEAVES, KEPT, HIGHEST, LEAVES, HIGHEST], Rule(3, 1))


def test_equal_dates_leave_by_revision_then_origin():
    rows = origin(*[ALWAYS] * 3, label=2, created=(0, 0, 0)) + origin(*[ALWAYS] * 3, created=(0, 0, 0))
    check(rows, [LEAVES, KEPT, HIGHEST, LEAVES, LEAVES, HIGHEST], Rule(3, 3))


def test_one_origin_does_not_cover_another():
    check(origin(Q1) + origin(ALWAYS, label=2, created=(2,)), [HIGHEST, HIGHEST])
    check(origin(Q1, Q2) + origin(*[ALWAYS] * 2, label=2), [SHOWN, HIGHEST, LEAVES, HIGHEST])


def test_periods_a_millisecond_apart_cover_together():
    check(origin(HALF_YEAR, Q1, Q2), [LEAVES, SHOWN, HIGHEST])


def test_periods_two_milliseconds_apart_leave_a_date_open():
    check(origin(HALF_YEAR, (JANUARY, APRIL - 2 * MS), Q2), [SHOWN, SHOWN, HIGHEST])


@pytest.mark.parametrize("base", [0, -5000, INT64.min + 5808, INT64.max - 5807])
@pytest.mark.parametrize(
    ("end", "start", "verdict"), [(999, 1000, LEAVES), (1, 1000, LEAVES), (-1, 1, SHOWN), (999, 1001, SHOWN)]
)
def test_a_period_reaches_to_the_next_whole_millisecond(base, end, start, verdict):
    check(origin(ALWAYS, (None, base + end), (base + start, None)), [verdict, SHOWN, HIGHEST])


def test_a_shown_revision_stays_however_old():
    check(origin(ALWAYS, Q1, Q1, Q1), [SHOWN, LEAVES, LEAVES, HIGHEST], Rule(1, 2))


@pytest.mark.parametrize("period", [CALENDAR, (None, INT64.max - 1), (INT64.min + 1, None)])
def test_no_finite_bound_is_unbounded(period):
    check(origin(ALWAYS, period), [SHOWN, HIGHEST])


@pytest.mark.parametrize("period", [(inf, inf), (-inf, -inf), (INT64.max - 1, INT64.max - 1)])
def test_a_period_at_the_end_of_time_is_not_empty(period):
    check(origin(period, CALENDAR), [SHOWN, HIGHEST])
    check(origin(period, ALWAYS), [LEAVES, HIGHEST])


def test_a_tombstone_covers_and_is_shown():
    check(origin(Q1, Q1, Q2, status={2: "INACTIVE"}), [LEAVES, SHOWN, HIGHEST])


def test_a_draft_covers_nothing():
    check(origin(*[ALWAYS] * 3, approval={3: "PENDING"}), [LEAVES, SHOWN, HIGHEST])


def test_a_declined_revision_leaves_unless_it_is_the_highest():
    check(origin(*[ALWAYS] * 4, approval={2: "DECLINED", 4: "DECLINED"}), [LEAVES, LEAVES, SHOWN, HIGHEST])


def test_a_declined_revision_leaves_whatever_its_status_period_and_date():
    rows = origin(Q1, INVERTED, ALWAYS, created=(5, 1, 6), status={2: "MERGED"}, approval={2: "DECLINED"})
    check(rows, [LEAVES, LEAVES, HIGHEST])


def test_a_merged_revision_covers_nothing():
    check(origin(ALWAYS, ALWAYS, Q1, status={2: "MERGED"}), [SHOWN, Verdict.MERGED, HIGHEST])


def test_unsettled_revisions_stay_even_under_a_higher_one():
    rows = origin(
        Q1, Q1, Q1, Q1, INVERTED, ALWAYS, status={2: "MERGED", 3: ""}, approval={1: "PENDING", 4: ""}
    )
    unknown = Verdict.UNKNOWN_STATE
    check(rows, [Verdict.PENDING, Verdict.MERGED, unknown, unknown, Verdict.INVERTED, HIGHEST])


def test_in_a_backdated_origin_only_a_twin_hides():
    check(origin(HALF_YEAR, Q1, Q1, Q2, created=(8, 2, 3, 9)), [OUT_OF_ORDER, LEAVES, SHOWN, HIGHEST])


def test_a_backdated_repeat_is_no_twin():
    check(origin(*[ALWAYS] * 3, created=(9, 2, 3)), [OUT_OF_ORDER, LEAVES, HIGHEST])


def test_a_twin_need_not_be_the_next_revision():
    check(origin(Q1, Q1, Q2, Q1, created=(5, 2, 3, 5)), [LEAVES, LEAVES, SHOWN, HIGHEST])


def test_only_shown_periods_make_an_etalon_multi_period():
    check(origin(Q1, Q2, ALWAYS), [LEAVES, LEAVES, HIGHEST], Rule(1, 1, skip_multi_period=True))


def test_multi_period_etalons_can_be_skipped():
    check(origin(Q1, Q1, Q2), [SKIPPED, SHOWN, HIGHEST], Rule(1, 1, skip_multi_period=True))


def test_single_period_etalons_can_be_skipped():
    check(origin(Q1, Q1), [SKIPPED, HIGHEST], Rule(1, 1, skip_single_period=True))


def test_a_recent_revision_stays_and_hides_nothing():
    check(origin(*[ALWAYS] * 4), [LEAVES, Verdict.HIDDEN_BY_RECENT, Verdict.RECENT, HIGHEST], recent_since=3)


def test_a_recent_revision_still_puts_its_origin_out_of_order():
    check(
        origin(Q1, ALWAYS, Q2, Q2, created=(1, 2, 9, 8)),
        [OUT_OF_ORDER, SHOWN, OUT_OF_ORDER, HIGHEST],
        recent_since=5,
    )


def test_where_an_end_meets_a_start_several_revisions_do_not_hide_one():
    check(origin(HALF_YEAR, Q1_TO_MIDNIGHT, Q2), [TANGLED, SHOWN, HIGHEST])
    check(origin(days(10, 25), days(12, 20), days(15, 25), days(5, 12)), [TANGLED, SHOWN, SHOWN, HIGHEST])


def test_where_an_end_meets_a_start_a_single_revision_still_hides_one():
    check(origin(days(10, 12), days(12, 20), days(5, 15)), [LEAVES, SHOWN, HIGHEST])
    check(origin(Q1_TO_MIDNIGHT, Q1_TO_MIDNIGHT, Q2), [LEAVES, SHOWN, HIGHEST])


@pytest.mark.parametrize("base", [0, -5000, INT64.min + 5808, INT64.max - 5807])
@pytest.mark.parametrize(
    ("end", "start", "verdict"),
    [
        (0, 0, TANGLED),
        (999, 0, TANGLED),
        (0, 999, TANGLED),
        (-1, -1000, TANGLED),
        (-1, 0, LEAVES),
        (1000, 999, LEAVES),
    ],
)
def test_bounds_tangle_within_one_millisecond(base, end, start, verdict):
    check(origin(ALWAYS, (None, base + end), (base + start, None)), [verdict, SHOWN, HIGHEST])


@pytest.mark.parametrize(
    ("period", "verdict"),
    [
        ((None, APRIL), TANGLED),
        ((JULY, JULY), TANGLED),
        ((JULY, JULY + MS * 0.999), TANGLED),
        ((inf, None), TANGLED),
        ((None, -inf), TANGLED),
        ((JULY + 9 * MS, JULY), TANGLED),
        ((JULY, JULY + MS), LEAVES),
        (ALWAYS, LEAVES),
        (CALENDAR, LEAVES),
    ],
)
def test_another_origin_tangles_the_etalon(period, verdict):
    check(origin(HALF_YEAR, Q1, Q2) + origin(period, label=2), [verdict, SHOWN, HIGHEST, HIGHEST])


def test_another_etalon_tangles_nothing():
    stranger = model.Revision(1, 2, 1, *Q1_TO_MIDNIGHT, create_date=1)
    check([*origin(HALF_YEAR, Q1, Q2), stranger], [LEAVES, SHOWN, HIGHEST, HIGHEST])


@pytest.mark.parametrize("period", [Q1_TO_MIDNIGHT, (JULY + 9 * MS, JULY)])
@pytest.mark.parametrize(
    ("state", "verdict"),
    [
        ({"approval": {4: "PENDING"}}, TANGLED),
        ({"status": {4: "MERGED"}}, TANGLED),
        ({"status": {4: ""}}, TANGLED),
        ({"approval": {4: "DECLINED"}}, LEAVES),
    ],
)
def test_any_revision_tangles_but_a_declined_one(period, state, verdict):
    check(origin(HALF_YEAR, Q1, Q2, period, **state), [verdict, SHOWN, SHOWN, HIGHEST])


def test_a_declined_repeat_does_not_stand_in_for_the_revision_that_tangles():
    rows = origin(HALF_YEAR, Q2, Q1_TO_MIDNIGHT, Q1_TO_MIDNIGHT, approval={4: "DECLINED"})
    check(rows, [TANGLED, SHOWN, SHOWN, HIGHEST])


@pytest.mark.parametrize(("end", "verdict"), [(5500, LEAVES), (5499, TANGLED)])
def test_in_a_tangled_etalon_a_period_is_enclosed_to_the_microsecond(end, verdict):
    check(origin((0, 5500), (0, end), (9000, 9000)), [verdict, SHOWN, HIGHEST])


@pytest.mark.parametrize(
    "state", [{"approval": {4: "PENDING"}}, {"approval": {4: "DECLINED"}}, {"status": {4: ""}}]
)
def test_only_a_settled_revision_encloses(state):
    check(origin(HALF_YEAR, Q1_TO_MIDNIGHT, Q2, ALWAYS, **state), [TANGLED, SHOWN, SHOWN, HIGHEST])


def test_a_declined_revision_leaves_a_tangled_etalon():
    check(origin(ALWAYS, Q1_TO_MIDNIGHT, Q2, approval={1: "DECLINED"}), [LEAVES, SHOWN, HIGHEST])


def test_a_backdated_origin_of_a_tangled_etalon_still_needs_a_twin():
    rows = origin(Q1_TO_MIDNIGHT, Q2, Q2, ALWAYS, created=(9, 2, 3, 4))
    check(rows, [OUT_OF_ORDER, LEAVES, OUT_OF_ORDER, HIGHEST])


def test_a_recent_revision_tangles_but_does_not_enclose():
    check(origin(HALF_YEAR, Q1, Q2, (JULY, JULY)), [TANGLED, SHOWN, SHOWN, HIGHEST], recent_since=4)
    rows = origin(HALF_YEAR, Q1_TO_MIDNIGHT, Q2, ALWAYS)
    check(rows, [Verdict.HIDDEN_BY_RECENT] * 3 + [HIGHEST], recent_since=4)
    check(rows, [LEAVES] * 3 + [HIGHEST], recent_since=5)


def test_once_the_revision_that_tangles_has_left_the_next_operation_takes_more():
    rows = origin(Q1_TO_MIDNIGHT, HALF_YEAR, Q1, Q2)
    check(rows, [LEAVES, TANGLED, SHOWN, HIGHEST])
    check(rows[1:], [LEAVES, SHOWN, HIGHEST])


def test_an_archived_revision_is_needed_unless_live_ones_cover_it():
    half_year, first, second, third = origin(HALF_YEAR, Q1, Q2, CALENDAR, approval={4: "PENDING"})
    assert needed_of([first, second, third], [half_year]) == set()
    assert needed_of([second, third], [half_year, first]) == {half_year, first}
    assert needed_of([first, second, third], [first, third]) == set()


def test_an_archived_revision_above_all_live_ones_is_needed_even_if_declined():
    first, second, third = origin(Q1, Q1, Q1, approval={1: "DECLINED", 3: "DECLINED"})
    assert needed_of([second], [first, third]) == {third}


def test_every_verdict_has_a_reason_of_its_own():
    assert len({verdict.reason for verdict in Verdict}) == len(Verdict)


def test_microseconds_count_from_2000_in_any_time_zone():
    assert to_microseconds(datetime(2000, 1, 1, 3, 0, 0, 1, tzinfo=timezone(timedelta(hours=3)))) == 1
    assert to_microseconds(datetime(1999, 12, 31, 23, 59, 59, 999_999, tzinfo=UTC)) == -1
    assert to_microseconds(CALENDAR[1]) == 252_455_615_999_999_000


def test_a_covered_revision_of_an_enrichment_leaves_only_if_it_is_enclosed():
    crm = origin(ALWAYS, (JULY, None))
    periods = ALWAYS, ALWAYS, (None, JULY - MS), (JULY, None)
    enriched = [replace(row, enrichment=True) for row in origin(*periods, label=2)]
    check(crm + enriched, [SHOWN, HIGHEST, LEAVES, Verdict.ENRICHMENT, SHOWN, HIGHEST])
    assert model.reads(crm + enriched[2:]) != model.reads(crm + enriched)
    assert needed_of(crm + enriched[2:], enriched[:2]) == set(enriched[:2])
    # The other origins of its etalon are judged as usual.
    check(origin(*periods) + enriched[3:], [LEAVES, LEAVES, SHOWN, HIGHEST, HIGHEST])
