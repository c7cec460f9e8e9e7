"""Finding the store's registries and classifiers a little at a time: `name` has no index."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from archive_pipeline.engine.session import Session
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.store.scopes import names_after


@dataclass(frozen=True)
class Discovery:
    names: dict[Kind, set[str]]
    # For each partition of etalons, the lsn up to which it has been read.
    read_to: dict[str, int]


def discover(session: Session, read_to: Mapping[str, int], seconds: float) -> Discovery:
    """Goes on from an earlier discovery's `read_to`, until it has read every etalon or the time is up."""
    found = Discovery({Kind.RECORD: set(), Kind.CLASSIFIER: set()}, dict(read_to))
    unread = [shard for kind in found.names for shard in session.store.catalog.shards.get(kind, ())]
    deadline = time.monotonic() + seconds
    # The shards take turns, so the common names of both kinds turn up first.
    while unread and time.monotonic() < deadline:
        shard = unread.pop(0)
        database = session.store.database(shard)
        place = f"{database.node.address} {shard}"
        with database.reading(BY_INDEX) as transaction:
            names = names_after(transaction, shard, found.read_to.get(place, -(2**63)))
        if names:
            found.names[shard.kind].update(filter(None, names))
            found.read_to[place] = max(names.values())
            unread.append(shard)
    return found
