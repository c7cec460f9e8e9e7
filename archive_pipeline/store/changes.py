"""Finds the etalons that were written to since some moment, by the `xmin` of their rows.

The platform keeps no record of its changes. A delete leaves no `xmin`, and so is not found here.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from psycopg import sql

from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.database import APPLICATION_NAME
from archive_pipeline.postgres.ids import Ids
from archive_pipeline.postgres.server import SERVER_EPOCH
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.store import LiveShard, Store
from archive_pipeline.store.writes import by_ctid

TABLES = ("etalons", "origins", "vistory")
NEVER = 2**63 - 1

_SQL = statements_beside(__file__)
# Transaction ids are compared on a circle of 2**32, of which half lies in the past.
_MOST_TRANSACTIONS = 1_000_000_000
# Earlier versions send their statistics by UDP, so a count can be late or lost.
_FIRST_VERSION_WITH_EXACT_COUNTS = 150000


class RowWrites(NamedTuple):
    inserted: int
    updated: int
    deleted: int


@dataclass(frozen=True)
class ChangeBaseline:
    """The state of a live shard at one moment, from which later writes can be found."""

    # A digest that changes with a restart, a failover, a reset of the statistics, a rewrite or a new column.
    history: str
    # Any write that was not visible at that moment has this transaction id, or a later one.
    xid: int
    # The snapshot's xmax: no transaction with this id or a later one had ended.
    next_xid: int
    # What the statistics have counted for each of `TABLES`. It is empty if they are off.
    counts: dict[str, RowWrites]
    # Whether another program's session may have writes that it has not reported yet, as it does in seconds.
    writes_may_lag: bool
    # Whether `counts` has every write that anyone but this command had committed.
    counts_are_exact: bool
    # The heap size of each of `TABLES`.
    pages: dict[str, int]

    @property
    def writes(self) -> int | None:
        """The inserts and updates of all tables, if they are counted."""
        return sum(each.inserted + each.updated for each in self.counts.values()) if self.counts else None

    def has_same_rows(self, earlier: "ChangeBaseline", *tables: str, or_more: bool = False) -> bool:
        """Returns True if the tables surely have the same rows as at `earlier`, or with `or_more` all those.

        What was read after `earlier` then need not be read again. While the platform works, we can't be sure.
        """
        compared = slice(1 if or_more else 0, None)
        return (
            self.counts_are_exact
            and self.history == earlier.history
            and bool(earlier.counts)
            and all(self.counts[each][compared] == earlier.counts[each][compared] for each in tables)
        )

    def follows(self, history: str, xid: int) -> bool:
        """Returns whether the rows' `xmin` still tells what was written since an earlier baseline."""
        return self.history == history and 0 <= self.next_xid - xid < _MOST_TRANSACTIONS


def read_baseline(transaction: Transaction, shard: LiveShard) -> ChangeBaseline:
    tables = [each.regclass for each in (shard.etalons, shard.origins, shard.vistory)]
    query = _SQL["change_baseline"].format(epoch=SERVER_EPOCH)
    [((may_lag, may_miss_others), history, xid, next_xid, counted, pages)] = transaction.rows(
        query, tables, APPLICATION_NAME, list(transaction.own_pids.copy())
    )
    columns = sorted((column.name, column.type) for column in shard.columns)
    # Adding or dropping the column `enrichment` can change verdicts, and gives no row a new `xmin`.
    has_enrichment = "enrichment" in shard.origin_columns
    digest = hashlib.sha256(f"{history} {columns} {has_enrichment}".encode()).hexdigest()[:32]
    counts = dict(zip(TABLES, map(RowWrites._make, counted), strict=False))
    # Through a pooler, a session under our name may still have to report the writes of its previous client.
    server = transaction.connection.info
    is_direct = server.backend_pid == transaction.pid
    are_exact = (
        bool(counts)
        and is_direct
        and not may_miss_others
        and server.server_version >= _FIRST_VERSION_WITH_EXACT_COUNTS
    )
    return ChangeBaseline(
        digest, xid, next_xid, counts, may_lag, are_exact, dict(zip(TABLES, pages, strict=True))
    )


def baseline_of(store: Store, shard: LiveShard) -> ChangeBaseline:
    """Does `read_baseline` in a transaction of its own."""
    with store.database(shard).reading() as live:
        return read_baseline(live, shard)


class WrittenEtalons(NamedTuple):
    etalon_ids: Ids
    # The earliest `create_date` at or after the end of the range `created`, or `NEVER`.
    next_created: int


def is_written_since(xid: sql.Composable) -> sql.Composed:
    """Returns the condition that a row's writer is `xid` or a later transaction."""
    return _SQL["is_written_since"].format(xid=xid)


def written_since(
    transaction: Transaction,
    shard: LiveShard,
    table: str,
    pages: tuple[str, str],
    xid: int,
    created: tuple[int, int] | None = None,
) -> WrittenEtalons:
    """Returns the etalons with a new row on those pages, or a revision created in that half-open range."""
    by_ctid(transaction, indexes_too=True)
    since, until = (_SQL["moment"].format(each) for each in created) if created else [sql.NULL] * 2
    is_new = is_written_since(sql.SQL("{}::xid8").format(str(xid)))
    query = shard.compose(_SQL[f"written_{table}"], is_new=is_new, since=since, until=until)
    [(ids, next_created)] = transaction.rows(query, *pages, binary=True)
    moment = int.from_bytes(next_created, signed=True) if next_created else NEVER
    return WrittenEtalons(np.frombuffer(ids or b"", arrays.UUID), moment)


def lsns_of(
    transaction: Transaction, shard: LiveShard, etalon_ids: Ids, names: Sequence[str] | None
) -> dict[bytes, int]:
    """Returns, by id, the lsn of each etalon that is on the shard under those names (None for all)."""
    query = shard.compose(_SQL["lsns_of"])
    return dict(transaction.rows(query, arrays.uuid_array(etalon_ids), names and list(names), binary=True))


def etalons_beyond(transaction: Transaction, shard: LiveShard, lsn: int, limit: int) -> Ids:
    [(ids,)] = transaction.rows(shard.compose(_SQL["etalons_beyond"]), lsn, limit, binary=True)
    return np.frombuffer(ids or b"", arrays.UUID)
