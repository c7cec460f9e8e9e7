"""Measures how a sample of live revisions compresses, by encoding it in memory as `freeze` would."""

from datetime import datetime
from functools import partial
from io import BytesIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from psycopg import sql

from archive_pipeline.cold.parquet import KEY, FileWriter, schema_of
from archive_pipeline.cold.values import CopiedRows, is_read_as_text, uuid_texts
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.operations.forecast.costs import Compression
from archive_pipeline.operations.forecast.leaving_sample import LeavingSample
from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.libpq import copied_messages
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.store.layout import confirm_columns
from archive_pipeline.store.store import LiveShard, Store
from archive_pipeline.vistory import row_size

_SQL = statements_beside(__file__)


def compression_of(throttle: Throttle, sample: LeavingSample, now: datetime) -> Compression:
    """Encodes each origin's first sampled revision, and then all, to measure both kinds of revision."""
    FaultPoint.FORECAST_SAMPLE_CHOSEN.reach(sample)
    tables, sizes = [], []
    for shard in dict.fromkeys(sample.rows["shard"]):
        rest = sample.rows[sample.rows["shard"] == shard]
        while len(rest):
            piece, rest = np.split(rest, [throttle.batch_size.next(rest["sent_bytes"])])
            read = partial(_as_archived, throttle.session.store, shard, piece, now)
            table, stored_bytes = throttle.run(read, revisions=len(piece))
            tables.append(table)
            sizes.append(stored_bytes)
    if not sum(map(len, tables)):
        return Compression()

    rows = pa.concat_tables(tables, promote_options="default")
    places = pc.sort_indices(rows, [(name, "ascending") for name in KEY]).to_numpy()
    rows, stored = rows.take(places), np.concatenate(sizes)[places]
    origins = rows["origin_id"].to_numpy()
    is_first = np.r_[True, origins[1:] != origins[:-1]]
    (of_firsts, _), (of_all, footer) = _encoded(rows.filter(is_first)), _encoded(rows)
    first = of_firsts / stored[is_first].sum()
    later = first if is_first.all() else max(0, of_all - of_firsts) / stored[~is_first].sum()
    return Compression(first, later, footer)


def _as_archived(
    store: Store, shard: LiveShard, chosen: NDArray[np.void], now: datetime
) -> tuple[pa.Table, NDArray[np.int64]]:
    """Returns the chosen rows that are still live, as the archive would have them, and their stored sizes."""
    columns = [(column.name, column.archive_type) for column in shard.columns]
    values = [
        sql.Identifier("v", column.name)
        + sql.SQL("" if column.sent_as_is and not is_read_as_text(column.archive_type) else "::text")
        for column in shard.columns
    ]
    query = shard.compose(
        _SQL["copy_sample"],
        values=sql.SQL(", ").join(values),
        stored_bytes=row_size(shard.columns, stored=True),
        origin_ids=arrays.uuid_array(chosen["origin_id"]),
        revisions=arrays.number_array(chosen["revision"].tolist()),
    )
    with store.database(shard).reading(BY_INDEX) as live:
        confirm_columns(live, shard)
        copied = CopiedRows.of(copied_messages(live, query), len(columns) + 3)
    found, stored_bytes, checksum = (copied.column(len(columns) + n, "bigint").to_numpy() for n in range(3))
    ours = {
        ("archived_at", "timestamp with time zone"): [now] * len(found),
        ("archive_operation_id", "text"): ["forecast"] * len(found),
        ("etalon_id", "uuid"): uuid_texts(chosen["etalon_id"][found]),
        ("etalon_name", "text"): chosen["etalon_name"][found],
        ("archive_checksum", "bigint"): checksum,
    }
    theirs = [copied.column(number, type) for number, (_, type) in enumerate(columns)]
    return pa.table([*theirs, *ours.values()], schema=schema_of([*columns, *ours])), stored_bytes


def _encoded(rows: pa.Table) -> tuple[int, int]:
    """Returns the bytes that the rows take in a Parquet file, and the bytes of its footer."""
    content = BytesIO()
    with FileWriter(rows.schema, content) as writer:
        writer.add(rows)
        writer.finish({})
        footer = pq.read_metadata(content).serialized_size
        return len(content.getvalue()) - footer, footer
