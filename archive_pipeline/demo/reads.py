"""The platform's reads in SQL: one etalon's answers, a fingerprint of a whole store's, and their speed."""

import timeit
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from statistics import median
from typing import Any
from uuid import UUID

from psycopg import sql
from psycopg.rows import TupleRow

from archive_pipeline.demo.server import Connection, EmbeddedDatabase
from archive_pipeline.demo.store import PlatformStore
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.statements import statements_beside

_SQL = statements_beside(__file__)

_RECORDS_A_SHARD = 50
_ROUNDS = 3
_SAMPLE = sql.SQL("SELECT id FROM {etalons} ORDER BY lsn LIMIT %s")


class ShardReader:
    """Reads a shard's etalons over a connection to its node, as a user who may be an author or approver."""

    def __init__(
        self,
        connection: Connection,
        store: PlatformStore,
        kind: Kind,
        shard: int,
        *,
        user: str = "",
        approver: bool = False,
    ) -> None:
        self._connection = connection
        self._viewer = {"user": user, "approver": approver}
        placeholders = {name: sql.Placeholder(name) for name in ("etalon_id", "date", *self._viewer)}
        self._statements = {
            name: statement.as_bytes(connection)
            for name, statement in platform_reads(store, kind, shard, **placeholders).items()
        }

    def get(self, etalon_id: UUID, date: datetime | str) -> list[TupleRow]:
        """Returns (origin_id, revision, status, payload, last update) for each origin that answers then."""
        return self._execute(self._statements["get"], etalon_id=etalon_id, date=date)

    def timeline(self, etalon_id: UUID) -> list[TupleRow]:
        """Returns (origin_id, revision, status, valid_from, valid_to, create_date) of the picked revisions.

        The bounds are text, as they may be infinite.
        """
        return self._execute(self._statements["timeline"], etalon_id=etalon_id)

    def buffers(self, read: str, **values: Any) -> int:
        """Returns how many buffers the read "get" or "timeline" touches, without its planning."""
        explained = b"EXPLAIN (ANALYZE, BUFFERS, TIMING false, FORMAT json)\n" + self._statements[read]
        [([result],)] = self._execute(explained, **values)
        return int(result["Plan"]["Shared Hit Blocks"] + result["Plan"]["Shared Read Blocks"])

    def _execute(self, statement: bytes, **values: Any) -> list[TupleRow]:
        return self._connection.execute(statement, values | self._viewer).fetchall()


def platform_reads(
    store: PlatformStore, kind: Kind, shard: int, **values: sql.Composable
) -> dict[str, sql.Composed]:
    """Returns the reads "get" and "timeline". The values are `etalon_id`, `date`, `user` and `approver`."""
    # The platform looks up each revision's higher ones in the table, and not in a copy of the origin's rows.
    parts = _read_parts(store, kind, shard, sql.SQL("NOT MATERIALIZED"))
    return {name: _SQL[f"read_{name}"].format(**parts, **values) for name in ("get", "timeline")}


def _read_parts(
    store: PlatformStore, kind: Kind, shard: int, materialization: sql.SQL
) -> dict[str, sql.Composable]:
    tables = store.tables(kind, shard)
    approval = sql.SQL("approval" if store.has_drafts else "'APPROVED'::text")
    revisions = _SQL["revisions"].format(approval=approval, **tables)
    visible = _SQL["visible"].format(revisions=revisions)
    picked = _SQL["origin_picked"].format(visible=visible, materialization=materialization)
    return {
        **tables,
        "revisions": revisions,
        "viewers": _SQL["viewers"].format(revisions=revisions),
        "origin_as_of": _SQL["origin_as_of"].format(visible=visible),
        "origin_picked": picked,
        "origin_timeline": _SQL["origin_timeline"].format(picked=picked),
    }


@dataclass(frozen=True)
class ReadsDigest:
    """How many answers an etalon's reads give, and a digest of them all."""

    count: int
    digest: str


@dataclass(frozen=True)
class Fingerprint:
    """The answers to all reads of a store. Two are equal when no read differs, on any date, for any user.

    An as-of or timeline answer is taken at each date where it changes. Those dates don't depend on which
    obsolete revisions are still there, so fingerprints from different times can be compared. Where the
    platform's sweep would go wrong, the revisions that it is given count as one more answer. So does each
    revision that it is given of an enrichment origin.
    """

    etalons: dict[tuple[Kind, UUID], ReadsDigest]

    @property
    def reads(self) -> int:
        return sum(answers.count for answers in self.etalons.values())

    def changed(self, other: "Fingerprint") -> list[tuple[Kind, UUID]]:
        """Returns the etalons that read differently in the other, or that only one has."""
        return sorted({etalon for etalon, _ in self.etalons.items() ^ other.etalons.items()})

    def __repr__(self) -> str:
        return f"<{self.reads} reads of {len(self.etalons)} etalons>"


def fingerprint(store: PlatformStore) -> Fingerprint:
    etalons: dict[tuple[Kind, UUID], ReadsDigest] = {}
    for node in store.nodes:
        with node.connect() as connection:
            connection.execute("SET jit = off; SET timezone = 'UTC'; SET datestyle = 'ISO'")
            for kind in store.kinds:
                for shard in store.shards_on(node):
                    parts = _read_parts(store, kind, shard, sql.SQL("MATERIALIZED"))
                    query = _SQL["fingerprint"].format(**parts, is_tangled=_SQL["is_tangled"])
                    rows = connection.execute(query)
                    etalons |= {(kind, etalon): ReadsDigest(count, digest) for etalon, count, digest in rows}
    return Fingerprint(etalons)


@dataclass(frozen=True)
class ReadTimes:
    """Median times over a sample of records. The as-of read is a whole get, with the last update."""

    as_of_read_ms: float
    timeline_read_ms: float


def compare_read_times(store: PlatformStore, copy: EmbeddedDatabase) -> tuple[ReadTimes, ReadTimes]:
    """Returns the read times of the copy and of the store. They take turns, so other load slows both."""
    today = datetime.now(UTC).replace(microsecond=0)
    (node,) = store.nodes
    with copy.connect() as in_copy, node.connect() as in_store:
        as_of: dict[Connection, list[float]] = {in_copy: [], in_store: []}
        timeline: dict[Connection, list[float]] = {in_copy: [], in_store: []}
        for side in as_of:
            # On so small a store, planning each read again would take most of its time.
            side.prepare_threshold = 0
            side.execute("SET plan_cache_mode = force_generic_plan")
        for shard in range(store.shards):
            readers = {side: ShardReader(side, store, Kind.RECORD, shard) for side in as_of}
            sample = _SAMPLE.format(**store.tables(Kind.RECORD, shard))
            for (etalon_id,) in in_store.execute(sample, [_RECORDS_A_SHARD]).fetchall():
                for side, reader in readers.items():
                    as_of[side].append(_best_ms(partial(reader.get, etalon_id, today)))
                    timeline[side].append(_best_ms(partial(reader.timeline, etalon_id)))
    of_copy, of_store = (ReadTimes(median(as_of[side]), median(timeline[side])) for side in as_of)
    return of_copy, of_store


def _best_ms(read: Callable[[], object]) -> float:
    """Returns the fastest of a few rounds, which has warm caches and the least of other work in it."""
    return min(timeit.repeat(read, repeat=_ROUNDS, number=1)) * 1000
