"""Completes the migration from format version 1, by reading each row of that version once.

The row gets its checksum, and its origin gets what the store still knows of it. Each page is a transaction of
its own, so a stop or a kill costs one page, and the next command continues from there.
"""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from uuid import UUID

from archive_pipeline.archive.partition import ArchivePartition, OpenPartition
from archive_pipeline.gate.locking import MOST_BYTES
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.session.observer import REMIND_EVERY_SECONDS
from archive_pipeline.session.session import Session
from archive_pipeline.store.lookup import find_origins, origin_facts
from archive_pipeline.store.store import LiveShard
from archive_pipeline.vistory import uuids

# The most rows that one transaction backfills.
PAGE_ROWS = 10_000
_PAGE_BYTES = 4 * MOST_BYTES
_NO_FACTS = ("{}",) * 4


def backfill(throttle: Throttle) -> None:
    """Backfills every unfinished partition of a migrated archive. With none, it only looks at each node."""
    session, remind_at = throttle.session, 0.0
    if not session.settings.archive_nodes:
        return
    partitions = session.retry(lambda: session.archive.unfinished_partitions(session.store.catalog.kinds))
    for done, partition in enumerate(partitions):
        if time.monotonic() >= remind_at:
            remind_at = time.monotonic() + REMIND_EVERY_SECONDS
            throttle.observer.notice(
                "Adding checksums and origins to the revisions of format version 1: "
                f"{len(partitions) - done} partitions remain. This is done once, and continues after a stop."
            )
        while throttle.run(partial(_backfill_page, session, partition), writes_to=[partition.database]):
            pass


def _backfill_page(session: Session, partition: ArchivePartition) -> bool:
    """Backfills the next rows, and returns whether there may be more.

    The partition's lock keeps a purge from erasing the origins that we describe.
    """
    with partition.writing_alone() as archived:
        rows = archived.add_checksums(PAGE_ROWS, _PAGE_BYTES)
        record_origins(session, archived, {(row.origin_id, row.etalon_id): row.etalon_name for row in rows})
        archived.commit()
    return bool(rows)


def record_origins(session: Session, archived: OpenPartition, seen: Mapping[tuple[UUID, UUID], str]) -> None:
    """Records origins with what the store knows of them now. `seen` has names, by origin and etalon."""
    partition = archived.partition
    wanted = {origin_id for origin_id, _ in seen}
    locations = find_origins(session.store, partition.kind, wanted, partition.number).locations
    by_home: dict[LiveShard | None, dict[tuple[UUID, UUID], str]] = defaultdict(dict)
    for (origin_id, etalon_id), name in seen.items():
        home = locations[origin_id][0] if origin_id in locations else None
        names = by_home[home.shard if home else None]
        names[origin_id, etalon_id] = name
        if home:
            # If the origin was merged, only this row links it to the survivor once that is wiped.
            names.setdefault((origin_id, home.etalon_id), name)
    for live_shard, names in by_home.items():
        origin_ids, etalon_ids = map(uuids, zip(*names, strict=True))
        facts: Sequence[str] = _NO_FACTS
        if live_shard:
            with session.store.database(live_shard).reading(BY_INDEX) as live:
                facts = origin_facts(live, live_shard, origin_ids)
        archived.record_origins(origin_ids, etalon_ids, list(names.values()), facts)
