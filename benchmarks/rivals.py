"""What a DBA would write: one statement for each shard, on one connection.

`range_agg` over a window finds the covered revisions, with 1 GB of `work_mem`, and `DELETE ... RETURNING` by
`ctid` feeds the `INSERT`. It writes to a table with the same unique index as ours, on the same server, and
must move the same rows.

The statement does less than we do. It locks a shard's rows until its end, and waits for any that the platform
has locked. We lock one batch at a time, skip locked rows, check each key, add five columns, record each
origin for `purge`, and write a journal.
"""

from collections.abc import Iterable

from psycopg import sql

from archive_pipeline.demo.server import EmbeddedDatabase
from archive_pipeline.demo.store import PlatformStore
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.settings.system import Key

_SQL = statements_beside(__file__, "rivals.sql")
_SCHEMA = "by_hand"


class Rivals:
    """Set-up happens here, outside the time that is measured."""

    def __init__(self, store: PlatformStore, keep: int) -> None:
        self._store = store
        self._keep = keep
        self._shards = range(store.shards)
        self._execute([sql.SQL("CREATE SCHEMA {}").format(sql.Identifier(_SCHEMA))])
        self._execute(self._compose("archive_table", shard) for shard in self._shards)

    def select(self) -> int:
        counts = (sql.SQL("SELECT count(*) FROM ({}) AS s").format(self._leaving(n)) for n in self._shards)
        with self._store.nodes[0].connect(options="-c work_mem=1GB") as connection:
            return sum(count for query in counts for (count,) in connection.execute(query))

    def move(self) -> None:
        self._execute(self._compose("move", shard, tids=self._leaving(shard)) for shard in self._shards)

    def find_ctids(self, elsewhere: PlatformStore) -> None:
        """For the floor. They are found in another copy, so that this one's pages are no warmer for it."""
        with (
            elsewhere.nodes[0].connect(options="-c work_mem=1GB") as source,
            self._store.nodes[0].connect() as target,
        ):
            for shard in self._shards:
                query = sql.SQL("SELECT array_agg(tid ORDER BY tid)::text FROM ({}) AS s")
                [(tids,)] = source.execute(query.format(self._leaving(shard)))
                create = sql.SQL("CREATE TABLE {} AS SELECT unnest({}::tid[]) AS tid")
                target.execute(create.format(sql.Identifier(_SCHEMA, f"ctids_{shard}"), tids))

    def move_known_ctids(self) -> None:
        known = sql.SQL("SELECT tid FROM {}")
        self._execute(
            self._compose("move", shard, tids=known.format(sql.Identifier(_SCHEMA, f"ctids_{shard}")))
            for shard in self._shards
        )

    def digest(self) -> list[object]:
        return _digest(self._store.nodes[0], _SCHEMA, self._shards)

    def _leaving(self, shard: int) -> sql.Composed:
        name = "keep_1" if self._keep == 1 else "keep_n"
        return self._compose(name, shard, covered=self._compose("covered", shard), keep=self._keep)

    def _compose(self, name: str, shard: int, **more: object) -> sql.Composed:
        archive = _partition(_SCHEMA, shard)
        return _SQL[name].format(archive=archive, **self._store.tables(Kind.RECORD, shard), **more)

    def _execute(self, statements: Iterable[sql.Composed]) -> None:
        with self._store.nodes[0].connect(options="-c work_mem=1GB") as connection:
            for statement in statements:
                connection.execute(statement)


def our_digest(archive: EmbeddedDatabase, shards: int) -> list[object]:
    """Comparable with `Rivals.digest`."""
    return _digest(archive, str(Key.DATA_SCHEMA.default), range(shards))


def live_digest(store: PlatformStore) -> list[object]:
    return _digest(store.nodes[0], store.schema(Kind.RECORD), range(store.shards))


def edit_one_etalon_in_100(store: PlatformStore) -> None:
    with store.nodes[0].connect() as connection:
        for shard in range(store.shards):
            connection.execute(_SQL["edit"].format(**store.tables(Kind.RECORD, shard)))


def vacuum_analyze(store: PlatformStore) -> None:
    with store.nodes[0].connect() as connection:
        connection.execute(sql.SQL("VACUUM (ANALYZE) {vistory}").format(**store.tables(Kind.RECORD, 0)))


def _partition(schema: str, shard: int) -> sql.Identifier:
    return sql.Identifier(schema, f"{Kind.RECORD.vistory}_p{shard}")


def _digest(database: EmbeddedDatabase, schema: str, shards: range) -> list[object]:
    with database.connect() as connection:
        return [
            connection.execute(_SQL["digest"].format(archive=_partition(schema, shard))).fetchone()
            for shard in shards
        ]
