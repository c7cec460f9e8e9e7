"""What must hold before an operation writes, and creating what it writes to.

The `*_problems` functions only read, so every refusal comes before the first write.
"""

from collections.abc import Iterable, Sequence
from functools import partial

from archive_pipeline.archive.column_changes import ColumnChange, column_changes
from archive_pipeline.archive.shard import partition_of
from archive_pipeline.archive.tables import match_live_table, name_problems, pending_changes
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.site import Site
from archive_pipeline.postgres.privileges import privilege_problems
from archive_pipeline.postgres.schemas import creation_problems
from archive_pipeline.postgres.server import read_only_problems
from archive_pipeline.postgres.tables import Table, table_exists
from archive_pipeline.store import hold_table
from archive_pipeline.store.holds import HOLDS, format_problems
from archive_pipeline.store.layout import column_problems, delete_hazards
from archive_pipeline.store.shard import LiveShard

_BOOKKEEPING = (
    "archived_count",
    "archived_origin",
    "checksum_layout",
    "backfilled_checksum",
    "backfill_progress",
)


def hold_problems(site: Site, writes: Sequence[str] = ()) -> list[str]:
    """`writes` are the privileges needed on the holds, beyond reading."""
    home = site.store.home
    if problems := privilege_problems(home, [HOLDS], ["SELECT", *writes]):
        return problems
    with home.reading() as transaction:
        problems = format_problems(transaction)
        if "INSERT" in writes:
            problems += hold_table.migration_problems(transaction)
            problems += (
                [] if table_exists(transaction, HOLDS) else creation_problems(transaction, HOLDS.schema)
            )
    return problems + (read_only_problems(home) if writes else [])


def live_problems(site: Site, shards: Sequence[LiveShard], writes: Sequence[str] = ()) -> list[str]:
    """`writes` are the privileges needed on the vistory partitions, beyond reading."""
    problems = hold_problems(site)
    for database, group in site.store.by_node(shards):
        problems += column_problems(group[0])
        read = [table for shard in group for table in (shard.etalons, shard.origins, shard.vistory)]
        problems += privilege_problems(database, read, ["SELECT"])
        if writes:
            problems += read_only_problems(database)
            problems += privilege_problems(database, [shard.vistory for shard in group], writes)
            with database.reading() as transaction:
                problems += delete_hazards(transaction, group)
    return problems


def journal_problems(site: Site) -> list[str]:
    return site.archive.data.ownership_problems() or site.identity.problems() or journal_access_problems(site)


def journal_access_problems(site: Site) -> list[str]:
    """Whether we may migrate, open an execution, and record the archive's identity."""
    data, journal = site.archive.data, site.archive.journal
    problems = read_only_problems(journal.database) + data.creation_problems()
    problems += privilege_problems(journal.database, journal.tables, ["SELECT", "INSERT", "UPDATE", "DELETE"])
    problems += site.identity.writing_problems()
    for schema in site.archive.schemas:
        problems += schema.migration_problems()
        for database in schema.marked if site.settings.archive_nodes else ():
            problems += privilege_problems(
                database, [Table(schema.name, "archive_history")], ["SELECT", "INSERT"]
            )
    if not journal.exists():
        with journal.database.reading() as transaction:
            problems += creation_problems(transaction, data.name)
    return problems


def archive_problems(site: Site, kinds: Iterable[Kind], writes: Sequence[str]) -> list[str]:
    """`writes` are the privileges needed on the archive's partitions, beyond reading."""
    problems = []
    for kind in kinds:
        schema, columns = site.archive.schema(kind), site.store.catalog.columns(kind)
        if foreign := schema.ownership_problems():
            problems += foreign
            continue
        problems += name_problems(kind, columns)
        for database, shards in schema.shards_by_node.items():
            partitions = [partition_of(schema.name, kind, shard) for shard in shards]
            books = [Table(schema.name, name) for name in _BOOKKEEPING]
            problems += privilege_problems(database, [*partitions, *books], ["SELECT", *writes])
            if writes:
                problems += read_only_problems(database)
                problems += privilege_problems(database, books, ["INSERT", "UPDATE"])
                with database.reading() as transaction:
                    if pending_changes(transaction, schema.name, kind, columns) is None:
                        problems += creation_problems(transaction, schema.name)
            if "INSERT" in writes:
                givers = {site.store.database(site.store.catalog.shards[kind][shard]) for shard in shards}
                problems += site.standbys.problems([database], list(givers))
    return problems


def changed_columns(site: Site, kinds: Iterable[Kind], *, in_archive: bool) -> list[ColumnChange]:
    """How the live columns differ from those last accepted and, if asked, from the archive's tables."""
    journal = site.archive.journal
    changes = []
    for kind in kinds:
        columns = site.store.catalog.columns(kind)
        if recorded := journal.exists() and journal.live_columns(kind):
            changes += column_changes(kind, recorded, columns)
        schema = site.archive.schema(kind)
        for database in schema.shards_by_node if in_archive else ():
            with database.reading() as transaction:
                changes += pending_changes(transaction, schema.name, kind, columns) or []
    return list(dict.fromkeys(changes))


def column_change_problems(site: Site, kinds: Iterable[Kind], *, in_archive: bool) -> list[str]:
    return [
        f"{change}, which {'could lose data' if change.new else 'may have changed what revisions mean'}. "
        "See the change with `archive-pipeline adopt`, and accept it with --yes."
        for change in changed_columns(site, kinds, in_archive=in_archive)
        if not change.safe
    ]


def create_journal(site: Site) -> None:
    """The first write of every command, which therefore also migrates what an earlier release stored."""
    for schema in site.archive.schemas:
        site.retrying(schema.migrate)
    site.retrying(site.archive.data.create)
    site.retrying(site.archive.journal.create)


def follow_live_columns(site: Site, kinds: Iterable[Kind], *, in_archive: bool) -> None:
    """Records the live columns and, if asked, creates or alters the archive's tables to match."""
    for kind in kinds:
        if in_archive:
            site.retrying(partial(_match_tables, site, kind))
        site.retrying(
            partial(site.archive.journal.accept_live_columns, kind, site.store.catalog.columns(kind))
        )


def _match_tables(site: Site, kind: Kind) -> None:
    schema = site.archive.schema(kind)
    schema.create()
    for database, shards in schema.shards_by_node.items():
        with database.writing() as transaction:
            match_live_table(transaction, schema.name, kind, site.store.catalog.columns(kind), shards)
            transaction.commit()
