"""The live store: its nodes, and where its shards are."""

from collections.abc import Iterable
from functools import cached_property
from itertools import groupby

from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.stop import Stop
from archive_pipeline.settings.system import PoolSize, Settings
from archive_pipeline.store.catalog import Catalog, read_catalog
from archive_pipeline.store.shard import LiveShard

# The thread limits bound these connections; a pool that ran dry could deadlock a slot with its block.
_AS_NEEDED = PoolSize(1, 1024)


class Store:
    def __init__(self, settings: Settings, stop: Stop) -> None:
        self._settings = settings
        self.databases = [Database(node, _AS_NEEDED, stop) for node in settings.live_nodes]

    @cached_property
    def catalog(self) -> Catalog:
        return read_catalog(self.databases, self._settings)

    @property
    def home(self) -> Database:
        """Node 0, which keeps the slots and the holds."""
        return self.databases[0]

    @property
    def addresses(self) -> list[str]:
        return sorted(database.node.address for database in self.databases)

    def database(self, shard: LiveShard) -> Database:
        return self.databases[shard.node]

    def by_node(self, shards: Iterable[LiveShard]) -> list[tuple[Database, list[LiveShard]]]:
        """The shards in groups of one node and one kind."""
        ordered = sorted(shards, key=lambda shard: (shard.node, shard.kind, shard.number))
        groups = groupby(ordered, key=lambda shard: (shard.node, shard.kind))
        return [(self.databases[node], list(group)) for (node, _), group in groups]

    def close(self) -> None:
        for database in self.databases:
            database.close()
