"""What the archive has, for the commands that read it: refused unless it is this store's."""

from collections.abc import Sequence
from dataclasses import dataclass

from archive_pipeline.archive.rows import ArchivedRows
from archive_pipeline.archive.shard import ArchiveShard
from archive_pipeline.errors import Refusal, refuse_any
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.site import Site
from archive_pipeline.postgres.tables import Table, read_columns, table_exists
from archive_pipeline.settings.keys import Key


class NoArchive(Refusal):
    """None is configured, or no operation has created it yet."""


@dataclass(frozen=True)
class Inventory:
    partitions: list[ArchivedRows]
    # Partitions that are gone from a table that exists.
    dropped: list[ArchiveShard]

    @property
    def kinds(self) -> list[Kind]:
        return list(dict.fromkeys(partition.shard.kind for partition in self.partitions))

    def of(self, kind: Kind) -> list[ArchivedRows]:
        return [partition for partition in self.partitions if partition.shard.kind is kind]

    @property
    def notes(self) -> list[str]:
        return [
            f"The archive's partition {shard.vistory} is gone. See `archive-pipeline verify`."
            for shard in self.dropped
        ]


def take_inventory(site: Site, kinds: Sequence[Kind] | None = None) -> Inventory:
    archive = site.archive
    if not site.settings.archive_nodes:
        raise NoArchive(
            f"There is no archive: {Key.ARCHIVE_NODES} is not set in {site.settings.path.name}."
            + (f" What {Key.TRUNCATE} deleted is gone for good." if site.settings.truncate else "")
        )
    refuse_any(archive.data.ownership_problems() + archive.classifiers.ownership_problems())
    refuse_any(site.identity.problems())
    if not any(archive.data.markers + archive.classifiers.markers):
        raise NoArchive(
            f"There is no archive yet: {archive.data.home.node} has no schema {archive.data.name}. "
            f"The first operation creates it. If one has run, check {Key.ARCHIVE_NODES}."
        )
    inventory = Inventory([], [])
    for kind in site.store.catalog.kinds:
        if kinds is None or kind in kinds:
            _add_kind(site, kind, inventory)
    inventory.partitions.sort(key=lambda each: (list(Kind).index(each.shard.kind), each.shard.number))
    return inventory


def _add_kind(site: Site, kind: Kind, inventory: Inventory) -> None:
    schema = site.archive.schema(kind)
    for database, numbers in schema.shards_by_node.items():
        shards = [site.archive.shard(kind, number) for number in numbers]
        with database.reading() as transaction:
            if columns := read_columns(transaction, Table(schema.name, kind.vistory)):
                for shard in shards:
                    if table_exists(transaction, shard.vistory):
                        inventory.partitions.append(ArchivedRows(shard, columns))
                    else:
                        inventory.dropped.append(shard)
