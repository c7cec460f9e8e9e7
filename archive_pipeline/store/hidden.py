"""Checks, by index, whether the live revisions of a shard still hide some archived ones."""

import numpy as np

from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.ids import Ids, IdSet
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.store import LiveShard
from archive_pipeline.timeline import Revisions, needed_as_of, picked
from archive_pipeline.timeline.arrays import Mask
from archive_pipeline.vistory import (
    RevisionKey,
    TimelineRows,
    as_revisions,
    key_of,
    packed,
    unpacked,
)

_SQL = statements_beside(__file__)
# How many of each origin's highest live revisions each round reads. None means all of them.
_DEPTHS = (1, 8, 256, None)


def uncovered(live: Transaction, shard: LiveShard, archived: TimelineRows) -> set[RevisionKey]:
    """Finds the archived revisions whose return would change an as-of read, or the next revision number.

    The highest live revision usually covers them all, so we read lower ones only for those that it does not.
    """
    query = shard.compose(_SQL["highest_revisions"], packed=packed(shard.columns))
    for depth in _DEPTHS:
        if len(archived):
            [sent] = live.rows(query, _origin_array(archived), depth, binary=True)
            archived = archived[needed_as_of(*_joined(archived, unpacked(sent)))[: len(archived)]]
    return set(map(key_of, archived))


def incomplete_enrichments(
    live: Transaction, shard: LiveShard, archived: TimelineRows, present: TimelineRows
) -> Ids:
    """Finds the shard's enrichment origins whose timeline would show one of the archived revisions.

    `present` has all their live revisions. No index has the column `enrichment`, so we read it last.
    """
    if "enrichment" not in shard.origin_columns:
        return np.empty(0, arrays.UUID)
    unenclosed = archived[picked(*_joined(archived, present))[: len(archived)]]
    [(sent,)] = live.rows(shard.compose(_SQL["enrichments"]), _origin_array(unenclosed), binary=True)
    return arrays.unpack(sent, arrays.UUID)


def _joined(archived: TimelineRows, present: TimelineRows) -> tuple[Revisions, Mask]:
    """Returns both sets of rows as the rule's input, and a mask of the archived ones."""
    both = np.concatenate([archived, present])
    return as_revisions(both), np.arange(len(both)) < len(archived)


def _origin_array(rows: TimelineRows) -> str:
    """Returns the text of a uuid[] with the rows' distinct origins, in the order of the index."""
    return arrays.uuid_array(np.sort(IdSet(rows["origin_id"]).ids))
