"""How many revisions a generated store and its archive hold, and in how much room."""

from dataclasses import dataclass

from psycopg import sql

from archive_pipeline.demo.database import Database
from archive_pipeline.demo.installation import Installation

_COUNT = sql.SQL("SELECT count(*) FROM {}")
_VISTORY_TABLES = """
    SELECT nspname, relname, pg_total_relation_size(pg_class.oid)
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relkind = 'r' AND relname ~ '_vistory_p[0-9]+$'
"""


@dataclass(frozen=True)
class Volume:
    """Bytes are those of the vistory tables, with their indexes."""

    live_revisions: int
    live_bytes: int
    archived_revisions: int
    archive_bytes: int


def measure_volume(installation: Installation) -> Volume:
    (node,) = installation.store.nodes
    return Volume(*_revisions_and_bytes(node), *_revisions_and_bytes(installation.archive))


def _revisions_and_bytes(database: Database) -> tuple[int, int]:
    revisions = total_bytes = 0
    with database.connect() as connection:
        for schema, table, table_bytes in connection.execute(_VISTORY_TABLES).fetchall():
            ((count,),) = connection.execute(_COUNT.format(sql.Identifier(schema, table)))
            revisions += count
            total_bytes += table_bytes
    return revisions, total_bytes
