"""Measures how many revisions a database or a directory has, and how much disk it takes."""

from dataclasses import dataclass
from pathlib import Path

from psycopg import sql
from pyarrow import parquet

from archive_pipeline.demo.server import EmbeddedDatabase

_COUNT = sql.SQL("SELECT count(*) FROM {}")
_TABLES = """
    SELECT schemaname, relname, relname ~ '_vistory_p[0-9]+$', pg_total_relation_size(relid)
    FROM pg_stat_user_tables
"""


@dataclass(frozen=True)
class DiskUsage:
    """The revisions and bytes in a database or a directory. A table's bytes include its indexes and TOAST."""

    revisions: int
    revision_bytes: int
    # The bytes of all other tables: the etalons and origins, or the archive's bookkeeping and journal.
    other_bytes: int = 0

    @property
    def bytes(self) -> int:
        return self.revision_bytes + self.other_bytes


def in_database(database: EmbeddedDatabase) -> DiskUsage:
    revisions = revision_bytes = other_bytes = 0
    with database.connect() as connection:
        for schema, table, has_revisions, table_bytes in connection.execute(_TABLES).fetchall():
            if has_revisions:
                ((count,),) = connection.execute(_COUNT.format(sql.Identifier(schema, table)))
                revisions += count
                revision_bytes += table_bytes
            else:
                other_bytes += table_bytes
    return DiskUsage(revisions, revision_bytes, other_bytes)


def in_directory(directory: Path) -> DiskUsage:
    """Measures the files themselves, and does not rely on the archive's list of them."""
    files = [path for path in directory.rglob("*") if path.is_file()]
    return DiskUsage(
        sum(parquet.read_metadata(path).num_rows for path in files if path.suffix == ".parquet"),
        sum(path.stat().st_size for path in files),
    )
