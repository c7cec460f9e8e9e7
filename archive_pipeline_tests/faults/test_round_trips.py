"""What a batch costs over a slow link, and what becomes of the rows that it has read ahead."""

from itertools import pairwise
from statistics import median

import pytest

from archive_pipeline.fault_points import FaultPoint

READY_FOR_QUERY = b"Z\0\0\0\5"
MANY = 10**6


def test_a_batch_makes_a_dozen_round_trips_to_the_archive(scene, inject):
    answers, so_far = scene.archive.on(READY_FOR_QUERY, lambda: None, sender="server", times=MANY), []
    inject(FaultPoint.BATCH_MOVED, lambda _: so_far.append(answers.fired))

    scene.assert_completed(scene.run(revision_block_size=10, full_speed=True))

    # The start of a COPY is one more, and has no such answer. The median leaves out the journal's writes.
    assert median(b - a for a, b in pairwise(so_far)) <= 11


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
