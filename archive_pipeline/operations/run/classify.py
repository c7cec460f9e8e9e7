"""Finding out, under the shard's locks, which rows of a batch may still move, and why the others stay."""

from dataclasses import dataclass, field

import numpy as np

from archive_pipeline.archive.partition import OpenPartition
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.changes import ChangeBaseline, read_baseline
from archive_pipeline.store.held import held
from archive_pipeline.store.parts import Rows
from archive_pipeline.store.store import LiveShard, Store
from archive_pipeline.store.writes import Leaving, Removal, by_ctid, still_owned
from archive_pipeline.vistory import RevisionKey


def no_rows() -> Rows:
    return np.empty(0, np.intp)


@dataclass
class BatchOutcome:
    """The rows of a batch, as indexes into it. Each is in exactly one field from `moved` to `conflicts`."""

    batch: Leaving
    moved: Rows = field(default_factory=no_rows)
    held: Rows = field(default_factory=no_rows)
    locked: Rows = field(default_factory=no_rows)
    changed: Rows = field(default_factory=no_rows)
    # The rows whose keys the archive has with other content. Both versions stay.
    conflicts: dict[RevisionKey, int] = field(default_factory=dict)
    # The rows of `moved` that the archive has already, each with the `xmin` of that copy.
    already_archived: dict[int, int] = field(default_factory=dict)


def classify_origins(
    store: Store,
    live: Transaction,
    shard: LiveShard,
    batch: Leaving,
    baseline: ChangeBaseline | None = None,
) -> BatchOutcome:
    """Sets aside the rows whose origins are held, or have been merged or wiped since their verdict."""
    numbers, of_row = np.unique(batch.records["origin"], return_inverse=True)
    origins = batch.origins.where(numbers)
    etalon_ids = batch.etalons.id[origins.etalon]
    live.set(BY_INDEX)
    if baseline and read_baseline(live, shard).has_same_rows(baseline, "origins", or_more=True):
        # In heap order each batch has origins from all over their table, which a large shard can't cache.
        owned = np.ones(len(numbers), np.bool_)
    else:
        owned = still_owned(live, shard, origins, etalon_ids)
    is_held = np.zeros_like(owned)
    # `hold add` waits for whoever has the shard's lock, so no hold can be added unseen after this.
    is_held[owned] = held(store, live, shard, origins.id[owned], etalon_ids[owned])
    return BatchOutcome(
        batch,
        moved=np.flatnonzero((owned & ~is_held)[of_row]),
        held=np.flatnonzero(is_held[of_row]),
        changed=np.flatnonzero(~owned[of_row]),
    )


def classify_rows(
    store: Store, live: Transaction, archive: OpenPartition | None, shard: LiveShard, batch: Leaving
) -> BatchOutcome:
    """Locks the rows that may move, and sets aside the held, changed, locked and conflicting ones."""
    outcome = classify_origins(store, live, shard, batch)
    by_ctid(live)
    removal = Removal(shard, batch, outcome.moved)
    ours = removal.lock(live)
    present = removal.present(live)
    outcome.changed = np.union1d(outcome.changed, np.setdiff1d(outcome.moved, present))
    outcome.locked = np.setdiff1d(present, np.fromiter(ours.values(), np.intp))
    if ours and archive:
        _compare_with_archived_copies(live, archive, shard, ours, outcome)
    outcome.moved = np.sort(np.array([ours[key] for key in ours if key not in outcome.conflicts], np.intp))
    live.set(BY_INDEX)
    return outcome


def _compare_with_archived_copies(
    live: Transaction,
    archive: OpenPartition,
    shard: LiveShard,
    rows: dict[RevisionKey, int],
    outcome: BatchOutcome,
) -> None:
    """Fills in `conflicts` and `already_archived`, and deletes the copies that the live rows will replace."""
    # A merge changes a revision's shard, and nothing else of it.
    columns = tuple(column for column in shard.columns if column.name != "shard")
    if not (copies := archive.contents([*rows], columns)):
        return
    in_both = np.array([rows[key] for key in copies], np.intp)
    contents = Removal(shard, outcome.batch, in_both).contents(live, columns)
    outdated = []
    for key, copy in copies.items():
        row = rows[key]
        if not copy.matches(columns, contents[row]):
            outcome.conflicts[key] = row
        elif copy.lacks_a_value(columns, contents[row]):
            # This copy was archived before the live table gained a column.
            outdated.append(key)
        else:
            outcome.already_archived[row] = copy.xmin
    if outdated:
        archive.delete(outdated)
