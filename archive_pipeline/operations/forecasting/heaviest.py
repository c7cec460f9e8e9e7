"""The etalons with the most revisions."""

from collections.abc import Mapping
from uuid import UUID

import numpy as np

from archive_pipeline.operations.forecasting.figures import Counts, HeavyEtalon
from archive_pipeline.operations.planning.selection import scope_of
from archive_pipeline.store.shard import LiveShard
from archive_pipeline.store.walk import Etalons

MOST_LISTED = 10


class Heaviest:
    def __init__(self, relation_scopes: Mapping[str, str | None]) -> None:
        self.etalons: list[HeavyEtalon] = []
        self._relation_scopes = relation_scopes

    def offer(
        self, shard: LiveShard, etalons: Etalons, sizes: Counts | None = None, obsolete: Counts | None = None
    ) -> None:
        offered = [
            HeavyEtalon(
                kind=shard.kind,
                scope=scope_of(shard.kind, etalons.names[etalons.name[n]], self._relation_scopes),
                shard=shard.number,
                id=UUID(bytes=bytes(etalons.id[n])),
                revisions=int(etalons.revisions[n]),
                bytes=None if sizes is None else int(sizes[n]),
                obsolete=0 if obsolete is None else int(obsolete[n]),
            )
            for n in np.argsort(-etalons.revisions, kind="stable")[:MOST_LISTED]
        ]
        # A sample may read an etalon twice.
        distinct = {(etalon.kind, etalon.id): etalon for etalon in (*self.etalons, *offered)}
        self.etalons = sorted(distinct.values(), key=lambda etalon: -etalon.revisions)[:MOST_LISTED]
