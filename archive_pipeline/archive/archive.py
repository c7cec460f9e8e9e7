"""The archive's two schemas and its journal, as backend.properties places them."""

from functools import cached_property

from archive_pipeline.archive.journal import Journal
from archive_pipeline.archive.schema import ArchiveSchema
from archive_pipeline.archive.shard import ArchiveShard
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.stop import Stop
from archive_pipeline.settings.system import PoolSize, Settings


class Archive:
    """With no archive nodes it is just the journal, on live node 0."""

    def __init__(self, settings: Settings, stop: Stop) -> None:
        def schema(name: str, pool: PoolSize) -> ArchiveSchema:
            nodes = settings.archive_nodes or settings.live_nodes[:1]
            return ArchiveSchema(name, [Database(node, pool, stop) for node in nodes], settings)

        self.data = schema(settings.data_schema, settings.data_pool)
        self.classifiers = schema(settings.classifiers_schema, settings.classifiers_pool)
        self.schemas = (self.data, self.classifiers)

    @cached_property
    def journal(self) -> Journal:
        return Journal(self.data.home, self.data.name)

    def schema(self, kind: Kind) -> ArchiveSchema:
        return self.classifiers if kind is Kind.CLASSIFIER else self.data

    def shard(self, kind: Kind, number: int) -> ArchiveShard:
        schema = self.schema(kind)
        return ArchiveShard(kind, number, schema.name, schema.database(number))

    def close(self) -> None:
        for database in (*self.data.databases, *self.classifiers.databases):
            database.close()
