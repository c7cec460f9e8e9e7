"""The steps that rebuild an archive's lists of files and its tables. `Adopt` calls them in their order."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from uuid import UUID

from archive_pipeline.archive.columns import Rename
from archive_pipeline.archive.partition import ArchivePartition, OpenPartition
from archive_pipeline.archive.table import ArchiveTable
from archive_pipeline.checks.preflight import loss_problems
from archive_pipeline.errors import Failure
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.gate.waits import wait_for_standbys
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.adopt.differences import earlier_renames
from archive_pipeline.operations.adopt.intake import Intake
from archive_pipeline.operations.adopt.other_nodes import remove_second_copies, salvage_copy
from archive_pipeline.operations.adopt.report import Differences, Recovered
from archive_pipeline.operations.adopt.survey import PartitionFiles, compare_folders
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.tiers.cold_access import cold_files, cold_tier, write_to
from archive_pipeline.tiers.copies import delete_void_copies

_SQL = statements_beside(__file__)
_PAGE_ROWS = 5000


class Recovery:
    """Each step compares what is there now, and counts in `recovered`."""

    def __init__(
        self,
        throttle: Throttle,
        plan: Differences,
        renames: Mapping[str, str],
        execution_id: int,
        recovered: Recovered,
    ) -> None:
        self._throttle, self._session = throttle, throttle.session
        self._plan, self._execution_id, self._recovered = plan, execution_id, recovered
        self._given_renames = renames

    def last_expired_days(self) -> str | None:
        return next((days for (days,) in self._session.archive.journal.read(_SQL["last_expiry"])), None)

    def whole_kinds(self) -> list[Kind]:
        """Returns the kinds that have no partition dropped or renamed by hand. Such rows may come back."""
        return [
            kind for kind in self._session.store.catalog.kinds if not loss_problems(self._session, [kind])
        ]

    def give_up_missing_files(self) -> None:
        """Deletes the rows of the missing and the doubtful files, so that nothing deletes the latter."""

        def give_up(files: PartitionFiles, archived: OpenPartition) -> None:
            for file in files.missing:
                archived.files.replace(file)
            archived.files.disown([each.id for each in files.missing] + [each.id for each in files.doubtful])

        for files in self._compare()[0]:
            if files.missing or files.doubtful:
                write_to(self._throttle, files.partition, partial(give_up, files))
                self._recovered.missing_files += len(files.missing)

    def take_in_files(self) -> None:
        """Takes in every file that no row names, if the archive has its shard."""
        throttle, archive = self._throttle, self._session.archive
        compared = [
            each
            for each in self._compare()[0]
            if each.partition.number < archive.schema(each.partition.kind).shards
        ]
        total, done = max(1, sum(size for files in compared for size in files.unknown.values())), 0
        for files in compared:
            partition = files.partition
            if files.unknown:
                renamed = self._session.retry(partial(self._renames_of, partition))
                intake = Intake(throttle, partition, self._execution_id, renamed, self._recovered)
                for name in filter(files.unknown.__contains__, files.to_take_in):
                    throttle.observer.progress(done / total, f"taking in the files of {partition}")
                    intake.take_in(name)
                    done += files.unknown[name]
            if files.unknown or files.unlisted:
                cold_files(throttle, partition, self._execution_id).delete_unlisted_files()

    def _renames_of(self, partition: ArchivePartition) -> list[tuple[str, str]]:
        """Returns the earlier and the given renames, but for those that the table has not made."""
        names = {column.name for column in self._session.archive.table_of(partition).columns()}
        earlier = [(e.old, e.new) for e in earlier_renames(self._session) if e.kind is partition.kind]
        made = [(old, new) for old, new in earlier if new in names or old not in names]
        return made + [(old, new) for old, new in self._given_renames.items() if new in names]

    def reconcile_nodes(self, kinds: Sequence[Kind]) -> None:
        """Saves what only a shard's copy on another node has, and removes what two nodes have."""
        session, throttle, recovered = self._session, self._throttle, self._recovered
        for kind in kinds:
            schema = session.archive.schema(kind)
            for source, marker in schema.marked.items():
                copies = [
                    part for part, record in marker.parts.items() if record.state and not record.is_here
                ]
                for partition in (
                    each for each in session.existing_partitions(kind) if each.number in copies
                ):
                    self._follow_columns(ArchiveTable(kind, schema, source, []), partition)
                    recovered.salvaged += salvage_copy(
                        throttle, partition, source, session.existing_partitions(kind)
                    )
            of_kind = session.existing_partitions(kind)
            for partition in of_kind:
                recovered.copies += remove_second_copies(throttle, partition, of_kind, self._execution_id)

    def _follow_columns(self, table: ArchiveTable, model: ArchivePartition) -> None:
        """Gives the table of a node with no shard the changes of columns that it has missed."""
        if table.database not in self._session.archive.schema(table.kind).shards_by_node:
            names = {column.name for column in self._session.retry(table.columns)}
            missed = [
                Rename(table.kind, old, new)
                for old, new in self._session.retry(partial(self._renames_of, model))
                if new not in names
            ]
            alter = partial(table.adopt, model.revision_columns, missed, lambda _: ())
            self._throttle.run(alter, writes_to=[table.database])

    def finish(self, kinds: Sequence[Kind]) -> None:
        """Deletes what is no longer needed, and fails unless the lists now agree with the tier."""
        session, throttle = self._session, self._throttle
        for partition in chain.from_iterable(map(session.existing_partitions, kinds)):
            after = None
            while after := write_to(throttle, partition, partial(self._forget_lost_origins, after)):
                pass
        # No failover may undo a listing, a new location or a salvage after we have relied on it.
        for database in {each for schema in session.archive.schemas for each in schema.placed_on}:
            wait_for_standbys(session, database, throttle.observer)
        for schema in session.archive.distinct_schemas:
            delete_void_copies(throttle, schema)
        compared, strangers = self._compare()
        unusable = self._recovered.unusable
        unusable |= strangers
        for files in compared:
            for url in map(cold_tier(session).url, [*files.unknown, *(file.name for file in files.missing)]):
                if not (finding := unusable.get(url) or self._plan.tier.unusable.get(url)):
                    raise Failure(f"The archive or {url} has changed meanwhile. Adopt again.")
                unusable[url] = finding

    def _compare(self) -> tuple[list[PartitionFiles], dict[str, str]]:
        folders = self._plan.folders
        return self._session.retry(partial(compare_folders, self._session, folders)) if folders else ([], {})

    def _forget_lost_origins(self, after: UUID | None, archived: OpenPartition) -> UUID | None:
        """Forgets the next origins that have no revision left. No purge would find their external ids."""
        limit = self._throttle.step(_PAGE_ROWS)
        origin_ids = archived.next_origins(after, limit)
        archived.forget_origins(origin_ids)
        return origin_ids[-1] if len(origin_ids) == limit else None
