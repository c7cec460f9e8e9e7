"""The long part of the migration to format version 2: reading each older row once.

It gets its checksum, and its origin gets what the store still knows of it. Each page is a transaction of
its own, so a stop or a kill costs one page, and the next command goes on from there.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from uuid import UUID

import numpy as np

from archive_pipeline.archive import checksums
from archive_pipeline.archive.lineage import record_origins
from archive_pipeline.archive.partition import (
    ArchivedRow,
    ArchivedRows,
    ArchiveShard,
    RowFilter,
    archive_alone,
    record_reached,
    unfinished,
)
from archive_pipeline.engine.locking import MOST_BYTES
from archive_pipeline.engine.observer import REMIND_EVERY_SECONDS, Observer
from archive_pipeline.engine.session import Session
from archive_pipeline.engine.throttle import Throttle
from archive_pipeline.postgres.catalog import lock_columns, table_exists
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.lookup import find_origins, origin_facts
from archive_pipeline.store.store import LiveShard
from archive_pipeline.vistory import RevisionKey, uuids

PAGE_ROWS = 10_000
_PAGE_BYTES = 4 * MOST_BYTES
_NO_FACTS = ("{}",) * 4


def backfill(session: Session, throttle: Throttle, observer: Observer) -> None:
    """The archive must be migrated. With nothing left to do, this is one look at each node."""
    shards = session.retry(partial(_unfinished, session)) if session.settings.archive_nodes else []
    remind_at = 0.0
    for done, shard in enumerate(shards):
        if time.monotonic() >= remind_at:
            remind_at = time.monotonic() + REMIND_EVERY_SECONDS
            observer.notice(
                f"Adding checksums and origins to the revisions of format version 1: {len(shards) - done} "
                "partitions are left. This is done once, and goes on after a stop."
            )
        more = True
        while more:
            with throttle.slot(observer) as permit:
                permit.wait_for_replicas([shard.database])
                permit.hold_slot()
                more = session.retry(partial(_page, session, shard))


def _unfinished(session: Session) -> list[ArchiveShard]:
    shards = []
    for schema in session.archive.schemas:
        for database in schema.marked:
            with database.reading() as transaction:
                for kind, number in unfinished(transaction, schema.name) or ():
                    shard = session.archive.shard(kind, number)
                    if kind in session.store.catalog.kinds and table_exists(transaction, shard.vistory):
                        shards.append(shard)
    return sorted(set(shards), key=lambda shard: (shard.kind, shard.number))


def _page(session: Session, shard: ArchiveShard) -> bool:
    """Returns whether there may be more. The shard's lock keeps a purge from erasing what we describe."""
    with archive_alone(shard) as archive:
        left = unfinished(archive, shard.schema) or {}
        if (shard.kind, shard.number) not in left:
            return False
        source = ArchivedRows(shard, lock_columns(archive, shard.vistory))
        rows = source.page(archive, source.columns, RowFilter(), left[shard.kind, shard.number], PAGE_ROWS)
        rows = rows[: np.searchsorted(np.cumsum([row.sent_bytes for row in rows]), _PAGE_BYTES) + 1]
        by_unknown: dict[tuple[str, ...], list[RevisionKey]] = defaultdict(list)
        for row in rows:
            by_unknown[row.unknown].append(row.key)
        for unknown, keys in by_unknown.items():
            known = tuple(column for column in source.revision_columns if column.name not in unknown)
            checksums.backfill(archive, shard, keys, known)
        _record_origins(session, archive, shard, rows)
        record_reached(archive, shard, rows[-1].key if rows else None)
        archive.commit()
    return bool(rows)


def _record_origins(
    session: Session, archive: Transaction, shard: ArchiveShard, rows: Sequence[ArchivedRow]
) -> None:
    locations = find_origins(
        session.store, shard.kind, {row.origin_id for row in rows}, shard.number
    ).locations
    by_home: dict[LiveShard | None, dict[tuple[UUID, UUID], str]] = defaultdict(dict)
    for row in rows:
        home = locations[row.origin_id][0] if row.origin_id in locations else None
        names = by_home[home.shard if home else None]
        names[row.origin_id, row.etalon_id] = row.etalon_name
        if home:
            # After a merge this is the one link to the survivor that outlives its wipe.
            names.setdefault((row.origin_id, home.etalon_id), row.etalon_name)
    for live_shard, names in by_home.items():
        origin_ids, etalon_ids = map(uuids, zip(*names, strict=True))
        facts: Sequence[str] = _NO_FACTS
        if live_shard:
            with session.store.database(live_shard).reading(BY_INDEX) as live:
                facts = origin_facts(live, live_shard, origin_ids)
        record_origins(archive, shard, origin_ids, etalon_ids, list(names.values()), facts)
