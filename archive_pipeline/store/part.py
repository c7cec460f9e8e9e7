"""Loading a part of a block: the narrow columns of some etalons' revisions, in one snapshot."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.row_size import row_size
from archive_pipeline.postgres.server import server_life
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.tables import Columns, has_column
from archive_pipeline.postgres.transaction import ServerSettings, Transaction
from archive_pipeline.store.layout import confirm_columns
from archive_pipeline.store.shard import BY_INDEX, LiveShard
from archive_pipeline.store.walk import Etalons
from archive_pipeline.timeline import Revisions, State

Rows = NDArray[np.intp]

_SQL = statements_beside(__file__)
# A bitmap scan visits each page once, and in order. The memory keeps its bitmap exact.
_IN_HEAP_ORDER: ServerSettings = {"enable_bitmapscan": "on", "enable_indexscan": "off", "work_mem": "32MB"}


@dataclass(frozen=True)
class Part:
    """`revisions.etalon` indexes `etalons`, and `revisions.origin` indexes `origin_ids`."""

    etalons: Etalons
    origin_ids: NDArray[np.void]
    revisions: Revisions
    ctid: NDArray[np.void]
    xmin: NDArray[np.uint32]
    # A row's room on the disk, and its size once decompressed.
    stored_bytes: NDArray[np.int64]
    sent_bytes: NDArray[np.int64]
    # `server_life` at the time of the load.
    server_life: str

    def name_of(self, rows: Rows) -> NDArray[np.int64]:
        return self.etalons.name[self.revisions.etalon[rows]]

    def origin_id_of(self, rows: Rows) -> NDArray[np.void]:
        return self.origin_ids[self.revisions.origin[rows]]

    def in_heap_order(self, rows: Rows) -> Rows:
        ctid = self.ctid[rows]
        return rows[np.argsort(ctid["page"].astype(np.int64) << 16 | ctid["item"])]


def state_of(columns: Columns) -> sql.Composed:
    """The `State` of the row `v`, in the live table or in the archive."""
    has_approval = has_column(columns, "approval")
    return _SQL["state"].format(
        approval=sql.Identifier("v", "approval") if has_approval else sql.Literal("APPROVED"),
        **{state.name.lower(): int(state) for state in State},
    )


def load(transaction: Transaction, shard: LiveShard, etalons: Etalons) -> Part:
    confirm_columns(transaction, shard)
    life = server_life(transaction)
    query = shard.compose(
        _SQL["load"],
        state=state_of(shard.columns),
        stored_bytes=row_size(shard.columns, stored=True),
        sent_bytes=row_size(shard.columns, stored=False),
    )
    transaction.set(_IN_HEAP_ORDER)
    [row] = transaction.rows(query, arrays.uuid_array(etalons.id), binary=True)
    transaction.set(BY_INDEX)
    origins, etalon_of_origin, origin_of_row, revision_and_state, start, end, created, ctid, xmin, sizes = row

    def numbers(sent: bytes | None, element: str = ">i8") -> NDArray[np.int64]:
        return arrays.unpack(sent, element).astype(np.int64)

    # Origins are numbered in the order of their ids, which breaks the ties of `keep`.
    origin_ids, first = np.unique(arrays.unpack(origins, "S16"), return_index=True)
    origin = np.searchsorted(origin_ids, arrays.unpack(origin_of_row, "S16"))
    packed, both_sizes = numbers(revision_and_state), numbers(sizes)
    return Part(
        etalons=etalons,
        origin_ids=origin_ids.view(arrays.UUID),
        revisions=Revisions(
            etalon=numbers(etalon_of_origin, ">i4")[first][origin],
            origin=origin,
            revision=packed >> 8,
            valid_from=numbers(start),
            valid_to=numbers(end),
            create_date=numbers(created),
            state=packed.astype(np.uint8),
        ),
        ctid=arrays.unpack(ctid, arrays.TID).copy(),
        xmin=arrays.unpack(xmin, ">u4").astype(np.uint32),
        stored_bytes=both_sizes >> 32,
        sent_bytes=both_sizes & 0xFFFF_FFFF,
        server_life=life,
    )
