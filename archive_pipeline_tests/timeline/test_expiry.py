"""Retention against the model: no read changes, of the data as it stood at any moment since the cutoff."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest

from archive_pipeline.timeline import Verdict
from archive_pipeline.timeline.expiry import expiry
from archive_pipeline_tests.timeline import model
from archive_pipeline_tests.timeline.analyzer import as_arrays
from archive_pipeline_tests.timeline.histories import random_block
from archive_pipeline_tests.timeline.model import Revision


def judged(live, archived, cutoff, damaged=()):
    """The verdicts of the archived rows, and those of them that leave unconditionally."""
    rows = [*archived, *live]
    is_archived = np.arange(len(rows)) < len(archived)
    result = expiry(as_arrays(rows), is_archived, is_archived & [row in damaged for row in rows], cutoff)
    verdicts = [Verdict(each) for each in result.verdicts[is_archived]]
    sure = zip(archived, verdicts, result.unconditional, strict=False)
    return verdicts, {row for row, verdict, is_sure in sure if is_sure and verdict is Verdict.LEAVES}


def leaving(live, archived, cutoff):
    verdicts, _ = judged(live, archived, cutoff)
    return {row for row, verdict in zip(archived, verdicts, strict=True) if verdict is Verdict.LEAVES}


def past_reads(rows, moments):
    return [model.reads([row for row in rows if row.create_date <= moment]) for moment in moments]


def assert_no_read_changes(rows, gone, cutoff):
    for etalon in model.grouped(rows, "etalon").values():
        if gone.intersection(etalon):
            moments = {cutoff, *(row.create_date for row in etalon if row.create_date > cutoff)}
            assert past_reads(set(etalon) - gone, moments) == past_reads(etalon, moments)


def random_split(random):
    """All rows, the live ones, the archived ones, and a cutoff."""
    rows = random_block(random)
    obsolete = model.leaving(rows)
    archived = [row for row in rows if row in obsolete and random.random() < 0.85]
    return rows, [row for row in rows if row not in archived], archived, random.randint(-4, 10)


@pytest.mark.parametrize("seed", range(3))
def test_any_subset_may_leave_and_so_may_what_the_next_expire_finds(seed):
    random, erased = Random(seed), 0
    for _ in range(8):
        rows, live, archived, cutoff = random_split(random)
        copies = random.sample(archived, len(archived) // 4) + random.sample(live, 5)
        first = leaving(live, archived + copies, cutoff)
        assert first <= set(archived) - model.needed(live, archived)
        some = {row for row in archived if row in first and random.random() < 0.5}
        second = leaving(live, [row for row in archived if row not in some], cutoff)
        for gone in (some, first | second):
            assert_no_read_changes(rows, gone, cutoff)
        erased += len(first)
    assert erased > 50


def test_it_takes_all_that_keep_days_lets_go_but_for_a_declined_revision_that_was_the_highest():
    random = Random(5)
    for _ in range(30):
        rows, live, archived, cutoff = random_split(random)
        spared = (model.leaving(rows, recent_since=cutoff) & set(archived)) - leaving(live, archived, cutoff)
        for row in spared:
            older = [each for each in model.higher(row, rows) if each.create_date < cutoff]
            assert row.approval == "DECLINED"
            assert all(
                each.approval == "" or (each.status, each.approval) == ("", "APPROVED") for each in older
            )


def test_an_unconditional_verdict_holds_whichever_archived_revisions_were_unseen():
    random, erased = Random(6), 0
    for _ in range(12):
        rows, live, archived, cutoff = random_split(random)
        _, sure = judged(live, random.sample(archived, len(archived) // 2), cutoff)
        assert_no_read_changes(rows, sure, cutoff)
        erased += len(sure)
    assert erased > 30


def test_a_doubtful_revision_stays_and_hides_nothing():
    first, second, third = (
        Revision(0, 0, number, None, None, date) for number, date in enumerate((1, 2, 20))
    )
    hidden, conflicting = Verdict.HIDDEN_BY_RECENT, Verdict.CONFLICTING

    assert judged([third], [first, second], 10)[0] == [Verdict.LEAVES, hidden]
    assert judged([third], [second, second], 10)[0] == [hidden, hidden]
    assert judged([third], [first, first, second], 10)[0] == [Verdict.LEAVES, Verdict.LEAVES, hidden]
    assert judged([second, third], [first, second], 10)[0] == [Verdict.LEAVES, Verdict.LIVE_TOO]
    assert judged([third], [first, second], 10, damaged=[second])[0] == [hidden, Verdict.DAMAGED]
    other = replace(second, create_date=3)
    assert judged([third], [first, second, other], 10)[0] == [hidden, conflicting, conflicting]
    # After a recovery of the live store, the platform has used the number again.
    assert judged([replace(second, create_date=20)], [first, second], 10)[0] == [hidden, Verdict.LIVE_TOO]
    assert judged([first], [second, third], 30)[0] == [Verdict.NEEDED, Verdict.NEEDED]
