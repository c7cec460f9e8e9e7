"""Turns revisions into the rows of the two tables. It compares each with the one that it replaces."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime
from operator import itemgetter
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from archive_pipeline.cold.parquet import temporary_file
from archive_pipeline.kinds import Kind
from archive_pipeline.memory import release_free_memory
from archive_pipeline.operations.export.options import ExportOptions
from archive_pipeline.operations.export.origins import Origin
from archive_pipeline.payload.differences import ABSENT
from archive_pipeline.payload.series import SeriesDecoder, Snapshot, as_json, changes_between, json_of
from archive_pipeline.spill import explaining_the_disk
from archive_pipeline.store.scopes import scope_of
from archive_pipeline.timeline.replacements import Replacements
from archive_pipeline.vistory import FIRST_MICROSECOND, LAST_MICROSECOND, Content

# A later revision of an origin may replace any earlier one. Past this size, those wait in a temporary file.
MOST_KEPT_BYTES = 2 * 2**20
# The rows are written when there are so many revisions, or changes, or so much JSON.
MOST_REVISIONS, _MOST_CHANGES, _MOST_CHARACTERS = 10_000, 50_000, 8 * 2**20

_TEXT, _TIME = pa.string(), pa.timestamp("us", "UTC")
_OF_ORIGIN = pa.schema(
    dict.fromkeys(["kind", "scope", "etalon_id", "origin_id", "source_system", "external_id"], _TEXT)
    | {"name": _TEXT, "record_id": _TEXT, "deleted": pa.bool_(), "wiped": pa.bool_()}
)
_OF_REVISION = pa.schema(
    {"revision": pa.int32(), "revision_id": _TEXT}
    | dict.fromkeys(["valid_from", "valid_to", "create_date"], _TIME)
    | dict.fromkeys(["created_by", "status", "approval", "operation_id"], _TEXT)
    | {"after_gap": pa.bool_()}
)
_OF_CHANGE = pa.schema(dict.fromkeys(["attribute", "old", "new", "change"], _TEXT))
_OPEN_ENDS = {"valid_from": FIRST_MICROSECOND, "valid_to": LAST_MICROSECOND, "create_date": FIRST_MICROSECOND}
# What most readers look for comes first, since a spreadsheet shows few columns at once.
_FIRST = [*_OF_ORIGIN.names[:6], "revision", *_OF_REVISION.names[2:7]]
_LAST = [name for name in (*_OF_REVISION.names, *_OF_ORIGIN.names) if name not in _FIRST]


class _Payload:
    """A revision's payload. It is decoded only when needed, since a selection may skip most revisions."""

    __slots__ = ("content", "number", "snapshot")

    def __init__(self, number: int, content: bytes | range | None) -> None:
        """`content` is the bytes, or their place in the temporary file, or None for XML."""
        self.number, self.content = number, content
        self.snapshot: Snapshot | None = None


class Tabulator:
    """Collects rows, and gives them to `write` as two Arrow tables: the revisions and the changes."""

    def __init__(
        self,
        options: ExportOptions,
        relation_scopes: Mapping[str, str | None],
        write: Callable[[pa.Table, pa.Table], None],
        cleanup: ExitStack,
    ) -> None:
        self._relation_scopes, self._write = relation_scopes, write
        self._since = _microseconds(options.since) if options.since else FIRST_MICROSECOND
        self._until = _microseconds(options.until) if options.until else LAST_MICROSECOND + 1
        self._authors = options.author
        self.decoder = SeriesDecoder()
        self._overflow: IO[bytes] = cleanup.enter_context(temporary_file())
        self._number: int
        self._begin_origin("")
        self._clear()

    def add(self, kind: Kind, origin: Origin, revisions: Sequence[Content]) -> None:
        """Takes the next revisions of an origin."""
        if revisions[0].origin_id != self._origin_id:
            self._begin_origin(revisions[0].origin_id)
        scope = scope_of(kind, origin.name, self._relation_scopes)
        ids = kind.value, scope, origin.etalon_id, self._origin_id, origin.source_system, origin.external_id
        described = *ids, origin.name, origin.record_id, origin.is_deleted, origin.shard is None
        for row in revisions:
            if row.revision > self._number + 1:
                self._highest_missing = row.revision - 1
            self._number = row.revision
            is_tombstone = row.status == "INACTIVE"
            payload = _Payload(row.revision, row.data_b or (None if row.data_a else b""))
            # A tombstone has a copy of the old values, but the revision after it begins with none.
            as_base = _Payload(row.revision, b"") if is_tombstone else payload
            replaced = self._replacements.add(
                as_base, row.revision, row.valid_from, row.valid_to, row.approval
            )
            is_chosen = self._authors is None or row.created_by in self._authors
            if is_chosen and self._since <= row.create_date < self._until:
                after = self._snapshot(payload)
                if after is not None and not is_tombstone:
                    self._add_changes(self._snapshot(replaced[0]) if replaced else {}, after)
                after_gap = self._highest_missing > (replaced[0].number if replaced else 0)
                self._add_revision(described, (*row[1:10], after_gap), after)
            self._keep(as_base)

    def flush(self) -> None:
        """Writes the rows that it has, even if there are none."""
        revisions = _table(_OF_REVISION, self._revisions)
        columns = dict(zip(revisions.column_names, revisions.columns, strict=True))
        for name, open_end in _OPEN_ENDS.items():
            columns[name] = pc.if_else(
                pc.equal(columns[name], pa.scalar(open_end, _TIME)), None, columns[name]
            )
        origins = _table(_OF_ORIGIN, self._origins).take(pa.array(self._origin_of_revision, pa.int32()))
        shared = pa.table(columns | {name: origins[name] for name in origins.column_names})
        attributes, changes = pa.array(self._attributes, _TEXT), _table(_OF_CHANGE, self._changes)
        self._write(
            _with(shared, {"attributes": attributes, "decoded": attributes.is_valid()}),
            _with(
                shared.take(pa.array(self._revision_of_change, pa.int32())),
                {name: changes[name] for name in changes.column_names},
            ),
        )
        self._clear()
        release_free_memory()

    def _begin_origin(self, origin_id: str) -> None:
        self._origin_id, self._replacements = origin_id, Replacements[_Payload]()
        self._kept_bytes = self._number = self._highest_missing = 0

    def _clear(self) -> None:
        self._origins: list[tuple[Any, ...]] = []
        self._revisions: list[tuple[Any, ...]] = []
        self._attributes: list[str | None] = []
        self._changes: list[tuple[Any, ...]] = []
        self._origin_of_revision: list[int] = []
        self._revision_of_change: list[int] = []
        self._characters = 0

    def _add_changes(self, before: Snapshot | None, after: Snapshot) -> None:
        changes = changes_between(before or {}, after)
        rows = [
            (
                each.attribute,
                _text(each.before),
                _text(each.after),
                "unknown" if before is None else each.verb,
            )
            for each in changes
        ]
        self._changes += rows
        self._revision_of_change += [len(self._revisions)] * len(rows)
        # The new values are in the revision's JSON, and are counted there.
        self._characters += sum([len(old) for _, old, _, _ in rows if old])

    def _add_revision(self, origin: tuple[Any, ...], row: tuple[Any, ...], snapshot: Snapshot | None) -> None:
        if not self._origins or self._origins[-1] is not origin:
            self._origins.append(origin)
        self._origin_of_revision.append(len(self._origins) - 1)
        self._revisions.append(row)
        self._attributes.append(text := None if snapshot is None else json_of(snapshot))
        self._characters += len(text or "")
        if (
            self._characters > _MOST_CHARACTERS
            or len(self._changes) > _MOST_CHANGES
            or len(self._revisions) >= MOST_REVISIONS
        ):
            self.flush()

    def _snapshot(self, payload: _Payload) -> Snapshot | None:
        content = payload.content
        if isinstance(content, range):
            with explaining_the_disk():
                return self.decoder.snapshot(os.pread(self._overflow.fileno(), len(content), content.start))
        if payload.snapshot is None and content is not None:
            payload.snapshot = self.decoder.snapshot(content)
        return payload.snapshot

    def _keep(self, payload: _Payload) -> None:
        """Keeps a payload for the origin's later revisions: in memory, or else in the temporary file."""
        if isinstance(content := payload.content, bytes):
            place = range(self._kept_bytes, self._kept_bytes + len(content))
            self._kept_bytes = place.stop
            if place.stop > MOST_KEPT_BYTES:
                with explaining_the_disk():
                    self._overflow.seek(place.start)
                    self._overflow.write(content)
                    self._overflow.flush()
                payload.content, payload.snapshot = place, None


def _text(value: Any) -> str | None:
    if isinstance(value, str):
        return value
    return None if value is None or value is ABSENT else as_json(value)


def _microseconds(moment: datetime) -> int:
    return int(pa.scalar(moment, _TIME).value)


def _table(schema: pa.Schema, rows: Sequence[tuple[Any, ...]]) -> pa.Table:
    return pa.table([list(map(itemgetter(at), rows)) for at in range(len(schema))], schema=schema)


def _with(shared: pa.Table, own: Mapping[str, pa.Array]) -> pa.Table:
    return pa.table(
        {**{name: shared[name] for name in _FIRST}, **own, **{name: shared[name] for name in _LAST}}
    )
