"""Estimates the disk that a run needs on each server. SQL can't show how much is free, so a DBA compares."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from archive_pipeline.advice import Advice
from archive_pipeline.gate.wal import MEGABYTE, WalWatch
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import Locked
from archive_pipeline.postgres.server import by_server
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.reports.report import size
from archive_pipeline.session.session import Session
from archive_pipeline.store.store import LiveShard

_SQL = statements_beside(__file__)
# An archived revision has five more columns, and its origin is recorded too.
_ARCHIVE_TIMES_LIVE = 1.5


def disk_needs(
    session: Session, shards: Sequence[LiveShard], retained_mb: int, *, archiving: bool
) -> list[str]:
    """Returns a sentence for each server that a run on these shards writes to."""
    live_bytes: Counter[Database] = Counter()
    databases = [database for database, _ in session.store.by_node(shards)]
    archived = shards if archiving else []
    receivers = {shard: session.archive.partition(shard.kind, shard.number).database for shard in archived}
    unmeasured = set(archived)
    for database, group in session.store.by_node(archived):
        with suppress(Locked), database.reading({"lock_timeout": "100ms"}) as transaction:
            sizes = transaction.rows(_SQL["total_sizes"], [shard.vistory.regclass for shard in group])
            for shard, (total,) in zip(group, sizes, strict=True):
                live_bytes[receivers[shard]] += total
                unmeasured.remove(shard)

    lines = []
    for on_server in by_server([*databases, *receivers.values()]):
        needs = [_describe_wal_need(on_server[0], retained_mb)]
        if any(receivers[shard] in on_server for shard in unmeasured):
            needs.append("and space for the archive, which we can't estimate while a live table is locked")
        elif taken := sum(live_bytes[database] for database in on_server):
            needs.append(
                f"and about {size(taken * _ARCHIVE_TIMES_LIVE)} more for the archive if every revision is "
                f"archived ({Advice.FORECAST})"
            )
        lines.append(f"Disk needed on the server of {on_server[0].node}: {', '.join(needs)}.")
    return lines


def _describe_wal_need(database: Database, retained_mb: int) -> str:
    with database.reading() as transaction:
        [(most, kept)] = transaction.rows(_SQL["wal_sizes"])
    parts = {
        "max_wal_size": most,
        "wal_keep_size": kept,
        "max_retained_wal_mb": retained_mb * MEGABYTE if WalWatch(retained_mb).retainers(database) else 0,
    }
    names = " + ".join(name for name, part in parts.items() if part)
    return f"{sum(parts.values()) / MEGABYTE:,.0f} MB for WAL ({names})"
