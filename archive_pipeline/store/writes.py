"""The statements that delete revisions from a live partition, and that put them back."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.catalog import Column, Columns, column_list, digests
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.heap import at_places
from archive_pipeline.postgres.ids import Ids
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.lookup import origins_with
from archive_pipeline.store.parts import Etalons, Origins, Rows
from archive_pipeline.store.store import LiveShard
from archive_pipeline.vistory import RevisionKey, wanted

_SQL = statements_beside(__file__)
# A ctid can be reused, so a statement also compares the row's key and its xmin with this.
_GUARD = np.dtype([("origin_id", arrays.UUID), ("revision", ">i4"), ("xmin", ">i8")])
_OWNER = np.dtype([("id", arrays.UUID), ("etalon_id", arrays.UUID)])
_NO_LOCK = sql.SQL("")


def by_ctid(transaction: Transaction, *, indexes_too: bool = False) -> None:
    """Makes the planner reach rows by ctid, not by a scan. The statements of `Removal` need this setting."""
    transaction.set({**BY_INDEX, "enable_indexscan": "on" if indexes_too else "off"})


@dataclass(frozen=True)
class Leaving:
    """Revisions that may leave, in heap order."""

    etalons: Etalons
    origins: Origins
    # The records have the fields of `NARROW`, except for the dates and the state.
    records: NDArray[np.void]

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, rows: Rows | slice) -> "Leaving":
        records = self.records[rows] if isinstance(rows, slice) else arrays.take(self.records, rows)
        return Leaving(self.etalons, self.origins, records)

    @property
    def etalon(self) -> NDArray[np.int32]:
        return np.take(self.origins.etalon, self.records["origin"])

    @property
    def origin_id(self) -> Ids:
        return np.take(self.origins.id, self.records["origin"])

    @property
    def sent_bytes(self) -> NDArray[np.int64]:
        return self.records["sent_bytes"].astype(np.int64)


def still_owned(live: Transaction, shard: LiveShard, origins: Origins, etalon_ids: Ids) -> NDArray[np.bool_]:
    """Returns which of the origins are still on the shard, each in its etalon. It leaves `BY_INDEX` set."""

    def among(found_ids: Ids, found_etalon_ids: Ids) -> NDArray[np.bool_]:
        owned, number = np.zeros(len(etalon_ids), np.bool_), origins.index.find(found_ids)
        known = number >= 0
        owned[number[known]] = found_etalon_ids[known] == etalon_ids[number[known]]
        return owned

    # Nearly every origin still has the ctid that we saw, and a read by ctid costs a fifth of one by index.
    order = np.argsort(origins.place)
    expected = np.empty(len(order), _OWNER)
    expected["id"], expected["etalon_id"] = origins.id[order], etalon_ids[order]
    by_ctid(live)
    query = shard.compose(_SQL["owners_at"], ctids=arrays.tid_array(origins.place[order]))
    [(sent,)] = live.rows(query, binary=True)
    live.set(BY_INDEX)
    if sent == expected.tobytes():
        return np.ones(len(order), np.bool_)
    in_place = np.frombuffer(sent or b"", _OWNER)
    owned = among(in_place["id"], in_place["etalon_id"])
    elsewhere = origins_with(live, shard, "id", origins.id[~owned])
    return owned | among(elsewhere.id, elsewhere.etalon_id)


@dataclass(frozen=True)
class Removal:
    """The statements that find, read, lock and delete some `rows` of a batch by their ctids."""

    shard: LiveShard
    batch: Leaving
    rows: Rows

    def delete(self, transaction: Transaction) -> bool:
        """Deletes the rows by ctid and xmin. Returns whether they were the right ones: if not, roll back."""
        [(origin_ids, revisions)] = transaction.rows(self._by_version("delete"), binary=True)
        rows = self.batch[self.rows]
        return (origin_ids, revisions) == (
            rows.origin_id.tobytes(),
            rows.records["revision"].astype(">i4").tobytes(),
        )

    def copy_out(self, columns: Columns) -> sql.Composed:
        """Returns a COPY that sends the rows in heap order. The caller must check each key."""
        return self._by_version("copy_out", columns=sql.SQL(", ").join(map(_as_archived, columns)))

    def present(self, transaction: Transaction) -> Rows:
        """Returns the rows that are still as we loaded them."""
        return self.rows[[index for (index,) in transaction.rows(self._compose("present"))]]

    def lock(self, transaction: Transaction) -> dict[RevisionKey, int]:
        """Locks the rows that nobody else has locked, and returns them by key."""
        found = transaction.rows(self._compose("lock"))
        return {RevisionKey(*key): int(self.rows[index]) for index, *key in found}

    def contents(self, transaction: Transaction, columns: Columns) -> dict[int, list[bytes | None]]:
        """Returns the digests of each row's columns."""
        found = transaction.rows(self._compose("contents", digests=digests("v", columns)))
        return {int(self.rows[index]): content for index, content in found}

    def _by_version(self, name: str, **more: object) -> sql.Composed:
        """Composes a statement that finds the rows by ctid and xmin. A rewrite may give it other rows."""
        return self.shard.compose(
            _SQL[name],
            ctids=arrays.tid_array(self.batch.records["place"][self.rows]),
            writers=arrays.number_array(np.unique(self.batch.records["xmin"][self.rows]).tolist()),
            **more,
        )

    def _compose(self, name: str, **more: object) -> sql.Composed:
        # One bytea costs the server far less to parse than an array of each.
        guards = np.empty(len(self.rows), _GUARD)
        guards["origin_id"] = self.batch.origin_id[self.rows]
        guards["revision"] = self.batch.records["revision"][self.rows]
        guards["xmin"] = self.batch.records["xmin"][self.rows]
        return self.shard.compose(
            _SQL[name],
            ctids=arrays.tid_array(self.batch.records["place"][self.rows]),
            is_wanted=_SQL["is_wanted"].format(guards=guards.tobytes()),
            **more,
        )


def _as_archived(column: Column) -> sql.Composable:
    value = sql.Identifier("v", column.name)
    return value if column.sent_as_is else sql.SQL("{}::text").format(value)


def copy_in(shard: LiveShard, columns: Columns) -> sql.Composed:
    """Returns a COPY into the live partition. It takes text, since the archive stores enums as text."""
    return shard.compose(_SQL["copy_in"], columns=column_list(columns))


def takes_plain_inserts(transaction: Transaction, shard: LiveShard) -> bool:
    """Returns whether `insert` would only store its rows, and fail on one that is live already."""
    return bool(transaction.value(_SQL["takes_plain_inserts"], shard.vistory.regclass))


def insert(
    transaction: Transaction,
    shard: LiveShard,
    columns: Columns,
    rows: sql.Composed,
    parameters: Sequence[object],
) -> NDArray[np.int64]:
    """Inserts the rows of a FROM list, and returns their places. A COPY would not tell those."""
    query = shard.compose(_SQL["insert"], columns=column_list(columns), rows=rows)
    [(ctids,)] = transaction.rows(query, *parameters, binary=True)
    return arrays.places(arrays.unpack(ctids, arrays.TID))


def are_unchanged(transaction: Transaction, shard: LiveShard, places: NDArray[np.int64], xid: int) -> bool:
    """Returns whether all the rows that a transaction has inserted are still at their places."""
    query = shard.compose(_SQL["count_written_by"], places=at_places(places), xid=str(xid))
    return bool(transaction.value(query) == len(places))


def occupants(
    transaction: Transaction, shard: LiveShard, keys: Sequence[RevisionKey], columns: Columns
) -> dict[RevisionKey, list[bytes | None]]:
    """Finds the live rows with the keys' origins and revision numbers, and returns their columns' digests."""
    query = shard.compose(_SQL["occupants"], wanted=wanted(keys), digests=digests("v", columns))
    return {keys[index]: content for index, content in transaction.rows(query)}


def pin(transaction: Transaction, shard: LiveShard, keys: Sequence[RevisionKey]) -> dict[RevisionKey, int]:
    """Locks the rows that nobody is deleting, in the weakest mode, and returns their `versions`."""
    return versions(transaction, shard, keys, sql.SQL("FOR KEY SHARE SKIP LOCKED"))


def versions(
    transaction: Transaction, shard: LiveShard, keys: Sequence[RevisionKey], locking: sql.SQL = _NO_LOCK
) -> dict[RevisionKey, int]:
    """Returns the `xmin` of each of these revisions that is live."""
    rows = transaction.rows(shard.compose(_SQL["versions"], wanted=wanted(keys), locking=locking))
    return {keys[index]: xmin for index, xmin in rows}


def take_back(transaction: Transaction, shard: LiveShard, keys: Sequence[RevisionKey]) -> int:
    """Deletes each of the revisions whose origin is not on the shard. No read can see such a row."""
    return transaction.execute(shard.compose(_SQL["take_back"], wanted=wanted(keys)))


def may_alter_rows(transaction: Transaction, shard: LiveShard) -> bool:
    """Returns whether the partition has a BEFORE INSERT trigger, which may change a row that we insert."""
    return bool(transaction.value(_SQL["has_trigger"], shard.vistory.regclass))
