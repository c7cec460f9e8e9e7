"""What a batch costs over a slow link."""

from itertools import pairwise
from statistics import median
from time import sleep

import pytest

from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.operations.run import verdicts

READY_FOR_QUERY = b"Z\0\0\0\5"
BEGIN = b"BEGIN ISOLATION LEVEL"
MANY = 10**6


def test_a_batch_makes_a_dozen_round_trips_to_the_archive(scene, inject):
    answers, so_far = scene.archive.on(READY_FOR_QUERY, lambda: None, sender="server", times=MANY), []
    inject(FaultPoint.BATCH_MOVED, lambda _: so_far.append(answers.fired))

    scene.assert_completed(scene.run(revision_block_size=10, full_speed=True))

    # The start of a COPY is one more, and has no such answer. The median leaves out the journal's writes.
    assert median(b - a for a, b in pairwise(so_far)) <= 11


@pytest.mark.slow
def test_a_slow_link_is_no_wait_after_which_we_judge_again(scene, inject, monkeypatch):
    monkeypatch.setattr(verdicts, "LONG_WAIT_SECONDS", 0)
    versions = []
    scene.archive.on(BEGIN, lambda: sleep(0.03 * (len(versions) < 5)), times=MANY)
    inject(FaultPoint.BATCH_MOVED, lambda judged: versions.append(judged.version))

    scene.assert_completed(scene.run(revision_block_size=10, full_speed=True))

    # A loaded machine may cause a true wait.
    assert len(set(versions[:5])) < 4 < len(versions)


@pytest.mark.slow
@pytest.mark.usefixtures("in_sweeps")
def test_a_spell_of_slow_answers_does_not_hide_a_wait(scene, inject):
    versions = []
    scene.archive.on(BEGIN, lambda: sleep(0.1 * (0 < len(versions) < 5)), times=MANY)

    def wait_after_the_fifth(judged):
        versions.append(judged.version)
        sleep(2 * (len(versions) == 5))

    inject(FaultPoint.BATCH_MOVED, wait_after_the_fifth)

    scene.assert_completed(scene.run(revision_block_size=10, full_speed=True))

    assert versions[5] > versions[4]
