"""Vacuuming what a purge erased from, and saying honestly what is left of it."""

from collections.abc import Sequence
from functools import partial

from psycopg import sql

from archive_pipeline.archive.shard import ArchiveShard
from archive_pipeline.operations.pacing.pace import Pace
from archive_pipeline.operations.reporting.observer import Observer
from archive_pipeline.operations.site import Site
from archive_pipeline.postgres.maintenance import THROTTLED, maintain
from archive_pipeline.postgres.tables import Table

NOT_VACUUMED = "Erased rows that were not vacuumed stay whole in the data files until autovacuum comes by."
_VACUUMED = (
    "The tables were vacuumed, which removes the erased rows and their index entries, unless an older "
    "transaction can still see them."
)
_VACUUM = sql.SQL("VACUUM (ANALYZE, INDEX_CLEANUP ON, PARALLEL 0) {}")
_BESIDE_THE_ROWS = ("archived_origin", "backfilled_checksum")


def vacuum_erased(site: Site, pace: Pace, observer: Observer, shards: Sequence[ArchiveShard]) -> list[str]:
    """Returns the notes for the receipt."""
    if not shards:
        return []
    tables = [(shard.database, shard.vistory) for shard in shards]
    tables += [(shard.database, Table(shard.schema, name)) for shard in shards for name in _BESIDE_THE_ROWS]
    warnings = []
    for database, table in dict.fromkeys(tables):
        observer.progress(1, f"vacuum of {table.name}")
        with pace.slot(observer):
            warnings += site.retrying(
                partial(maintain, database, _VACUUM.format(table.identifier), THROTTLED)
            )
    done = _VACUUMED
    if warnings:
        done = f"Not every table could be vacuumed ({warnings[0]}). {NOT_VACUUMED}"
    holding_values = dict.fromkeys(str(table) for _, table in tables if table.name != "backfilled_checksum")
    return [
        f"{done} A vacuum does not overwrite the bytes: they can stay in the data files' free space until "
        "it is reused, and they stay in WAL, WAL archives and backups until those expire. To rewrite the "
        f"data files now, run VACUUM FULL on: {', '.join(holding_values)}."
    ]
