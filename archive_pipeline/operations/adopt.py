"""How the store differs from what the archive recorded of it, and accepting that."""

from dataclasses import asdict, dataclass
from functools import partial

from archive_pipeline.archive.adoption import confirm_lossless, keep_writers_out, record_addresses
from archive_pipeline.archive.column_changes import ColumnChange
from archive_pipeline.archive.execution import Launch
from archive_pipeline.archive.marker import Marker
from archive_pipeline.archive.schema import ArchiveSchema
from archive_pipeline.archive.tables import match_live_table, name_problems, pending_changes
from archive_pipeline.errors import Refusal, refuse_any
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.journalled import journalled, new_operation_id
from archive_pipeline.operations.planning import preparation
from archive_pipeline.operations.site import Site
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import before_any_write
from archive_pipeline.postgres.locks import lock_definitions
from archive_pipeline.postgres.privileges import privilege_problems
from archive_pipeline.postgres.server import read_only_problems
from archive_pipeline.postgres.tables import Table
from archive_pipeline.settings.keys import Key
from archive_pipeline.store.layout import column_problems


@dataclass(frozen=True)
class Differences:
    # Each other list of addresses that some node of the archive has recorded.
    recorded_addresses: list[list[str]]
    live_addresses: list[str]
    columns: list[ColumnChange]

    @property
    def lines(self) -> list[str]:
        now = ", ".join(self.live_addresses)
        moved = [f"The store was at {', '.join(old)}, and is now at {now}" for old in self.recorded_addresses]
        return [*moved, *map(str, self.columns)]

    @property
    def kinds(self) -> list[Kind]:
        return list(dict.fromkeys(change.kind for change in self.columns))


def find_differences(site: Site) -> Differences:
    """Refuses those that can't be accepted."""
    with before_any_write():
        markers = _markers(site)
        if not markers:
            raise Refusal(
                f"There is nothing to adopt: {site.archive.data.home.node} has no schema "
                f"{site.archive.data.name}. The first operation creates it."
                + ("" if site.settings.archive_nodes else f" {Key.ARCHIVE_NODES} is not set.")
            )
        for schema, _, marker in markers:
            if marker.shards != site.settings.shards:
                refuse_any(schema.ownership_problems())
        catalog, addresses = site.store.catalog, site.store.addresses
        refuse_any(problem for shards in catalog.shards.values() for problem in column_problems(shards[0]))
        recorded = sorted({tuple(marker.store_addresses) for *_, marker in markers} - {tuple(addresses)})
        columns = preparation.changed_columns(
            site, catalog.kinds, in_archive=bool(site.settings.archive_nodes)
        )
        for kind in catalog.kinds if site.settings.archive_nodes else ():
            refuse_any(name_problems(kind, catalog.columns(kind)))
    return Differences([list(each) for each in recorded], addresses, columns)


def accept(site: Site, differences: Differences, launch: Launch) -> str:
    """Returns the operation's id. If it is interrupted, the next one shows and accepts the rest."""
    with before_any_write():
        refuse_any(_access_problems(site, differences))
        for kind, database in _tables(site, differences):
            with database.reading() as transaction:
                confirm_lossless(
                    transaction, site.archive.schema(kind).name, kind, site.store.catalog.columns(kind)
                )

    operation_id = new_operation_id()
    preparation.create_journal(site)
    with journalled(site, operation_id, "adopt", launch, asdict(differences)):
        for kind, database in _tables(site, differences):
            site.retrying(partial(_alter, site, kind, database))
        preparation.follow_live_columns(site, differences.kinds, in_archive=False)
        for schema, database, marker in _markers(site):
            if marker.store_addresses != differences.live_addresses:
                site.retrying(partial(_readdress, schema, database, differences.live_addresses))
    return operation_id


def _markers(site: Site) -> list[tuple[ArchiveSchema, Database, Marker]]:
    return [
        (schema, database, marker)
        for schema in (site.archive.data, site.archive.classifiers)
        for database, marker in zip(schema.databases, schema.markers, strict=True)
        if marker
    ]


def _tables(site: Site, differences: Differences) -> list[tuple[Kind, Database]]:
    kinds = differences.kinds if site.settings.archive_nodes else []
    return [(kind, database) for kind in kinds for database in site.archive.schema(kind).shards_by_node]


def _access_problems(site: Site, differences: Differences) -> list[str]:
    journal = site.archive.journal
    problems = privilege_problems(journal.database, journal.tables, ["SELECT", "INSERT", "UPDATE", "DELETE"])
    for schema, database, _ in _markers(site):
        problems += read_only_problems(database)
        if differences.recorded_addresses:
            problems += privilege_problems(database, [Table(schema.name, "archive_marker")], ["UPDATE"])
    for kind, database in _tables(site, differences):
        problems += privilege_problems(
            database, [Table(site.archive.schema(kind).name, kind.vistory)], ["SELECT"]
        )
    return problems


def _alter(site: Site, kind: Kind, database: Database) -> None:
    schema, columns = site.archive.schema(kind), site.store.catalog.columns(kind)
    with database.writing(receives_rows=True) as transaction:
        lock_definitions(transaction)
        if pending_changes(transaction, schema.name, kind, columns):
            # Checked again, since rows may have been archived since the first look.
            keep_writers_out(transaction, Table(schema.name, kind.vistory))
            confirm_lossless(transaction, schema.name, kind, columns)
            match_live_table(transaction, schema.name, kind, columns, schema.shards_by_node[database])
            transaction.commit()


def _readdress(schema: ArchiveSchema, database: Database, addresses: list[str]) -> None:
    with database.writing(receives_rows=True) as transaction:
        record_addresses(transaction, schema.name, addresses)
        transaction.commit()
