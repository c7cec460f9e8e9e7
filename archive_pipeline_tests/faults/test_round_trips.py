"""What a batch costs over a slow link, and what becomes of the rows that it has read ahead."""

from itertools import pairwise
from statistics import median
from time import sleep

import pytest

from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.operations.run import verdicts

READY_FOR_QUERY = b"Z\0\0\0\5"
MANY = 10**6


def test_a_batch_makes_a_dozen_round_trips_to_the_archive(scene, inject):
    answers, so_far = scene.archive.on(READY_FOR_QUERY, lambda: None, sender="server", times=MANY), []
    inject(FaultPoint.BATCH_MOVED, lambda _: so_far.append(answers.fired))

    scene.assert_completed(scene.run(revision_block_size=10, full_speed=True))

    # The start of a COPY is one more, and has no such answer. The median leaves out the journal's writes.
    assert median(b - a for a, b in pairwise(so_far)) <= 11


@pytest.mark.slow
def test_a_slow_link_is_no_wait_after_which_we_judge_again(scene, inject, monkeypatch):
    monkeypatch.setattr(verdicts, "LONG_WAIT_SECONDS", 0.1)
    versions = []
    scene.archive.on(
        READY_FOR_QUERY, lambda: sleep(0.02 * (0 < len(versions) < 9)), sender="server", times=MANY
    )
    inject(FaultPoint.BATCH_MOVED, lambda judged: versions.append(judged.version))

    scene.assert_completed(scene.run(revision_block_size=4, full_speed=True))

    # It takes three batches to learn of the delay, and a loaded machine may cause a true wait.
    assert len(set(versions[4:9])) < 4 < len(versions[4:9])


@pytest.mark.parametrize("then", ["", "VACUUM FULL {vistory}"], ids=["an update", "an update and a rewrite"])
def test_rows_that_change_after_they_were_read_ahead_are_never_archived_as_they_were(scene, inject, then):
    statements = [then, "UPDATE {vistory} SET data_b = 'edited'"]
    first_batch = []

    def edit(_):
        first_batch.extend([] if first_batch else scene.archived())
        while statements:
            scene.store.query_shards(statements.pop() or "SELECT")

    inject(FaultPoint.BATCH_MOVED, edit)

    assert scene.run(revision_block_size=10, full_speed=True).status == "COMPLETED"

    rows = [row for row in scene.archived() + scene.store.live_rows() if row not in first_batch]
    assert len(first_batch) == 10 and len(rows) == len(scene.original["record"]) - 10
    assert all("edited" in str(row) or b"edited".hex() in str(row) for row in rows)
