"""The analyzer against the literal model, on seeded random blocks."""

from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np
import pytest

from archive_pipeline.timeline import Verdict, analyse
from archive_pipeline.timeline.covering import covered, covered_by
from archive_pipeline.timeline.tangles import enclosed
from archive_pipeline_tests.timeline import model
from archive_pipeline_tests.timeline.analyzer import as_arrays, leaving, needed_of, verdicts
from archive_pipeline_tests.timeline.histories import (
    random_block,
    random_policy,
    random_recent_since,
    tangled_by_its_first_revision,
)


def blocks(count):
    for seed in range(count):
        random = Random(seed)
        yield random, random_block(random)


def without(rows, gone):
    return [row for row in rows if row not in gone]


def some_of(random, rows):
    share = random.random()
    return {row for row in sorted(rows, key=lambda row: row.key) if random.random() < share}


@pytest.mark.slow
def test_no_read_changes_whichever_of_the_leaving_revisions_go():
    for random, rows in blocks(250):
        before, gone = model.reads(rows), leaving(rows)
        assert model.reads(without(rows, gone)) == before
        assert model.reads(without(rows, some_of(random, gone))) == before


@pytest.mark.slow
def test_the_blocks_have_covered_revisions_that_the_sweep_needs_and_others_that_it_does_not():
    """Otherwise the other tests would pass a rule that is too bold, or one that always asks for enclosing."""
    outcomes, of_covered = Counter(), (Verdict.LEAVES, Verdict.TANGLED, Verdict.ENRICHMENT)
    for _, rows in blocks(100):
        for own in model.grouped(rows, "etalon").values():
            for row, verdict in zip(own, verdicts(own), strict=True):
                if verdict in of_covered and row in model.timeline_rows(own):
                    outcomes[verdict, model.reads(without(own, {row})) == model.reads(own)] += model.settled(
                        row
                    )
    assert outcomes[Verdict.TANGLED, False] > 20
    assert outcomes[Verdict.ENRICHMENT, False] > 20
    assert outcomes[Verdict.LEAVES, True] > 20


@pytest.mark.slow
def test_operations_that_untangle_an_etalon_change_no_read():
    untangled_and_thinned = 0
    for seed in range(600):
        random = Random(seed)
        rows = live = tangled_by_its_first_revision(random)
        before, spared = (
            model.reads(rows),
            {row for row, why in zip(rows, verdicts(rows), strict=True) if why is Verdict.TANGLED},
        )
        while gone := leaving(live):
            live = without(live, some_of(random, gone) or gone)
            assert model.reads(live) == before
        untangled_and_thinned += bool(spared - set(live))
    assert untangled_and_thinned > 20


@pytest.mark.slow
def test_exactly_what_the_rule_says_leaves():
    seen = Counter()
    for random, rows in blocks(400):
        policy, recent_since = random_policy(random), random_recent_since(random)
        expected = model.leaving(rows, **vars(policy) | {"recent_since": recent_since})
        assert leaving(rows, policy, recent_since) == expected
        seen.update(verdicts(rows, policy, recent_since))
    # From HELD on, the verdicts are for callers to give.
    assert {verdict for verdict in Verdict if seen[verdict] >= 100} == {
        v for v in Verdict if v < Verdict.HELD
    }


def test_etalons_are_multi_period_as_the_rule_says():
    for _, rows in blocks(100):
        expected = {etalon: model.multi_period(own) for etalon, own in model.grouped(rows, "etalon").items()}
        assert analyse(as_arrays(rows)).multi_period.tolist() == [expected[row.etalon] for row in rows]


def test_the_fast_path_agrees_with_the_general_one():
    for _, rows in blocks(100):
        block = as_arrays(sorted(filter(model.settled, rows), key=lambda row: row.key))
        assert np.array_equal(covered(block, block.settled), covered_by(block, block.settled))


def test_enclosed_revisions_are_those_within_one_higher_revision():
    for _, rows in blocks(100):
        rows.sort(key=lambda row: row.key)
        block = as_arrays(rows)
        expected = [model.settled(row) and model.enclosed(row, rows) for row in rows]
        assert enclosed(block, block.settled).tolist() == expected


@pytest.mark.slow
def test_neither_row_order_nor_other_etalons_matter():
    for random, rows in blocks(60):
        rule = random_policy(random), random_recent_since(random)
        one_by_one = {}
        for own in model.grouped(sorted(rows, key=lambda row: row.key), "etalon").values():
            one_by_one.update(zip(own, verdicts(own, *rule), strict=True))
        assert verdicts(rows, *rule) == [one_by_one[row] for row in rows]


def test_an_analysis_serves_several_policies():
    for random, rows in blocks(20):
        analysis = analyse(as_arrays(rows))
        for policy in (random_policy(random) for _ in range(4)):
            assert analysis.verdicts(policy).tolist() == verdicts(rows, policy)


@pytest.mark.slow
def test_every_moment_of_the_kept_days_reads_as_it_did():
    def reads_at(moment, rows):
        # The next revision number is for writers, and nobody writes in the past.
        answers = model.reads([row for row in rows if row.create_date <= moment])
        return {
            read: answer
            for read, answer in answers.items()
            if read[0] != "next revision" and answer not in (None, model.on_every_date(model.as_of, []))
        }

    for random, rows in blocks(40):
        recent_since = random.randint(-4, 8)
        gone = leaving(rows, recent_since=recent_since)
        for own in model.grouped(rows, "etalon").values():
            for moment in {recent_since - 1} | {row.create_date for row in own}:
                if moment >= recent_since - 1:
                    assert reads_at(moment, without(own, gone)) == reads_at(moment, own)


def test_a_read_up_to_a_recent_operation_changes_only_in_a_backdated_origin():
    changed = Counter()
    for random, rows in blocks(40):
        recent_since = random.randint(-4, 8)
        gone = leaving(rows, recent_since=recent_since)
        for own in model.grouped(rows, "origin").values():
            for written in (row for row in own if row.create_date >= recent_since and model.settled(row)):
                seen = model.views([row for row in own if row.revision <= written.revision])["anyone"]
                before, after = (
                    model.on_every_date(model.as_of, each) for each in (seen, without(seen, gone))
                )
                changed[model.in_order(own), before != after] += 1
    assert set(changed) == {(True, False), (False, False), (False, True)}


def test_needed_agrees_with_the_model():
    for random, rows in blocks(150):
        gone = some_of(random, rows)
        live = without(rows, gone)
        copies = some_of(random, live)
        # An archived row may still carry the etalon that its origin had before a merge.
        archived = [replace(row, etalon=random.randint(0, 3)) for row in rows if row in gone or row in copies]
        assert needed_of(live, archived) == model.needed(live, archived)


@pytest.mark.slow
def test_nothing_that_left_is_needed_even_after_several_operations():
    for random, rows in blocks(100):
        gone = some_of(random, leaving(rows))
        gone |= leaving(without(rows, gone))
        assert needed_of(without(rows, gone), gone) == set()
        assert model.reads(without(rows, gone)) == model.reads(rows)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("overhang", "tangled"), [(0, True), (1000, False)])
def test_long_origins_with_periods_of_every_length(seed, overhang, tangled):
    random = Random(seed)
    starts = [random.randrange(2000) for _ in range(400)]
    rows = [
        model.Revision(
            0,
            0,
            number,
            start * 2000,
            (start + random.randrange(2 ** random.randrange(9))) * 2000 + overhang,
            0,
        )
        for number, start in enumerate(starts)
    ]
    assert model.tangled(rows) == tangled
    assert leaving(rows) == model.leaving(rows)
