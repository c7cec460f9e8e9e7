"""Describes a file in its own footer, so that `adopt` can check it and list it with no database.

The footer has what the archive knows of the file and its rows do not say: how its columns map to the table's,
the layouts behind its checksums, and its origins' rows of `archived_origin`. Release 0.2.0 wrote none.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from io import BytesIO
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from archive_pipeline.archive.frozen import FileColumn
from archive_pipeline.archive.layouts import Layout, read_layouts
from archive_pipeline.archive.partition import OpenPartition
from archive_pipeline.archive.queries import in_schema
from archive_pipeline.cold.values import as_parameter
from archive_pipeline.kinds import Kind

_DESCRIPTION, _ORIGINS = "archive_pipeline", "archive_pipeline.origins"
_IDS = ("origin_id", "etalon_id", "record_id", "initial_owner")
_ORIGIN_COLUMNS = pa.schema(
    (name, pa.string()) for name in (*_IDS, "etalon_name", "source_system", "external_id")
)


@dataclass(frozen=True)
class Description:
    """The readable part of a footer. The names and types are those of the table when the file was written."""

    kind: Kind
    shard: int
    revisions: int
    columns: tuple[FileColumn, ...]
    # By the id that the file's checksums have.
    layouts: dict[int, Layout]
    # The addresses of the live nodes. A staging copy of the store has other ones.
    store: list[str]

    @classmethod
    def of(
        cls, archived: OpenPartition, columns: Sequence[FileColumn], revisions: int, store: list[str]
    ) -> Self:
        """Describes a new file of the partition. It leaves out the layout ids, which only this node knows."""
        partition = archived.partition
        layouts = read_layouts(archived.transaction, partition.schema, partition.kind) or {}
        ids = [pair for column in columns for pair in column.layout_ids] or [(id, id) for id in layouts]
        plain = tuple(
            FileColumn(each.stored_name, each.stored_type, each.name, each.casts) for each in columns
        )
        by_stored_id = {stored: layouts[id] for stored, id in ids if id in layouts}
        return cls(partition.kind, partition.number, revisions, plain, by_stored_id, store)


_AS_JSON = TypeAdapter(Description)


def read_origins(archived: OpenPartition, origin_ids: pa.Array) -> pa.Table:
    """Returns these origins' rows of `archived_origin`."""
    partition = archived.partition
    query = in_schema(partition.schema, "footer_origins", kind=partition.kind.value, shard=partition.number)
    wanted = as_parameter(pa.chunked_array([origin_ids]), "text")
    [columns] = archived.transaction.rows(query, wanted, binary=True)
    return pa.table([each or [] for each in columns], schema=_ORIGIN_COLUMNS)


def encode(description: Description, origins: pa.Table, ids: pa.Array) -> dict[str, str]:
    """Returns the footer's keys and values. `ids` are those of the file's `Tally`.

    Random ids do not compress. So one that the file's rows have is stored as its position among `ids`.
    """
    for name in _IDS:
        position = pc.index_in(origins[name], ids)
        other = pc.if_else(position.is_null(), origins[name], None)
        origins = origins.drop_columns(name).append_column(name, other).append_column(f"{name}_at", position)
    pq.write_table(
        origins,
        packed := BytesIO(),
        compression="zstd",
        use_dictionary=False,
        column_encoding={f"{name}_at": "DELTA_BINARY_PACKED" for name in _IDS},
        write_statistics=False,
        write_page_checksum=True,
        store_schema=False,
    )
    text = json.dumps(asdict(description), separators=(",", ":"))
    return {_DESCRIPTION: text, _ORIGINS: b64encode(packed.getvalue()).decode()}


def description_in(footer: Mapping[bytes, bytes]) -> Description | None:
    """Returns None for a file of release 0.2.0. Raises `ValueError` if the text is damaged."""
    text = footer.get(_DESCRIPTION.encode())
    return None if text is None else _AS_JSON.validate_json(text)


def origins_in(footer: Mapping[bytes, bytes], ids: pa.Array) -> pa.Table:
    """Returns the origins that `encode` has stored, or none for a file of release 0.2.0."""
    if (text := footer.get(_ORIGINS.encode())) is None:
        return _ORIGIN_COLUMNS.empty_table()
    stored = pq.ParquetFile(BytesIO(b64decode(text)), page_checksum_verification=True).read(use_threads=False)
    columns = {name: stored[name] for name in _ORIGIN_COLUMNS.names}
    columns |= {name: pc.coalesce(stored[name], ids.take(stored[f"{name}_at"])) for name in _IDS}
    return pa.table(columns, schema=_ORIGIN_COLUMNS)


def restore_origins(archived: OpenPartition, origins: pa.Table) -> None:
    """Adds the rows that `archived_origin` lacks, and completes those of which it knows nothing more."""
    partition = archived.partition
    query = in_schema(partition.schema, "footer_restore", kind=partition.kind.value, shard=partition.number)
    archived.transaction.execute(query, *(as_parameter(column, "text") for column in origins.columns))
