"""The command `adopt`: shows how the store and the archive differ from their records, and accepts that."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Annotated, Any

from pydantic import Field

from archive_pipeline.archive.archive import ArchiveSchema, Marker
from archive_pipeline.archive.columns import OUR_COLUMNS, ColumnChange, Rename, name_problems
from archive_pipeline.archive.table import ArchiveTable
from archive_pipeline.checks import preflight
from archive_pipeline.errors import Refusal, nearest, refuse_any
from archive_pipeline.execution.operation import Effect, Operation
from archive_pipeline.gate.waits import wait_while
from archive_pipeline.journal.executions import Mode, Status
from archive_pipeline.journal.waiting import Wait
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.catalog import Table, has_column, privilege_problems
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import before_any_write
from archive_pipeline.postgres.server import read_only_problems
from archive_pipeline.reports.outcome import Outcome
from archive_pipeline.session.addresses import COPY_NEEDS_ITS_OWN, AddressChange
from archive_pipeline.session.execution import Execution
from archive_pipeline.session.session import Session
from archive_pipeline.settings.fields import Switch, as_list
from archive_pipeline.settings.model import Flag, Selector, parsed_by
from archive_pipeline.settings.parameters import OperationOptions
from archive_pipeline.settings.system import MAX_IDENTIFIER_BYTES, Key
from archive_pipeline.store.layout import column_problems
from archive_pipeline.tiers import cold_access as tiers
from archive_pipeline.tiers.resharding import follow_resharding


@dataclass(frozen=True)
class ForeignFolder:
    url: str
    owners: list[str]


@dataclass(frozen=True)
class Differences:
    """What `adopt` would accept. Its fields are also the keys of the JSON, and of the journal's record."""

    # The store's former addresses, as the archive's nodes recorded them.
    recorded_addresses: list[list[str]]
    live_addresses: list[str]
    columns: list[ColumnChange]
    renames: list[Rename]
    # What the archive lacks of what the store remembers having written to it.
    missing: list[str]
    # The store's former shard counts, as the archive's nodes recorded them.
    recorded_shards: list[int]
    live_shards: int
    archive_addresses: list[AddressChange]
    take_over: bool
    # The folder of the cold tier that `take_over` takes from another archive.
    foreign_folder: ForeignFolder | None
    # Why the cold tier stays closed to this archive, without `take_over`.
    tier_problems: list[str]
    # The standbys with no slot that a node had, and lacks now.
    standbys: list[str]

    @property
    def lines(self) -> list[str]:
        now = ", ".join(self.live_addresses)
        moved = [f"The store was at {', '.join(old)}, and is now at {now}" for old in self.recorded_addresses]
        moved += [
            f"The store had {old} shards, and now has {self.live_shards}" for old in self.recorded_shards
        ]
        moved += map(str, self.archive_addresses)
        if folder := self.foreign_folder:
            moved.append(
                f"The cold tier's folder {folder.url} is taken over from the archive at "
                f"{', '.join(folder.owners)}"
            )
        renamed = {(each.kind, name) for each in self.renames for name in (each.old, each.new)}
        others = [change for change in self.columns if (change.kind, change.name) not in renamed]
        return [*moved, *self.missing, *self.standbys, *map(str, self.renames), *map(str, others)]

    @property
    def kinds(self) -> list[Kind]:
        kinds = [each.kind for each in self.columns] + [each.kind for each in self.renames]
        return list(dict.fromkeys(kinds))

    @property
    def warnings(self) -> list[str]:
        """The things to know before accepting."""
        renamed = {(each.kind, each.old) for each in self.renames}
        warnings = []
        if any(each.is_new and not each.is_same_database for each in self.archive_addresses):
            warnings.append(
                f"{COPY_NEEDS_ITS_OWN} Adopt only if the store in {Key.NODES} is to use this database as its "
                "archive from now on. If the database at the former address is another one, this store "
                "then refuses it as an older copy."
            )
        if self.foreign_folder:
            warnings.append(
                "The other archive can then no longer change that folder, and this one may delete files "
                "that the other lists. Never take over the tier of an archive that is still in use."
            )
        if self.recorded_addresses or self.recorded_shards:
            warnings.append(
                "A copy of the store must never adopt the original's archive: it could restore or purge "
                "that history. "
                f"A copy of the archive needs its own copy of the frozen files, and its own {Key.COLD_URL}."
            )
        if self.recorded_shards:
            warnings.append(
                "Adopt only when the resharding is complete. Archived revisions keep the numbers of the "
                "shards that they came from, and the next run examines every etalon."
            )
        if self.missing:
            warnings.append(
                "Whatever was archived only to the other archive, or only after this copy was made, is "
                "then unknown to every command. Adopt only if it is lost, or is not this store's."
            )
        if self.standbys:
            warnings.append(
                "No command waits for a standby that adopt has forgotten, until it connects again. Do not "
                "promote it before it has caught up."
            )
        if any(not each.new and (each.kind, each.name) not in renamed for each in self.columns):
            warnings.append(
                "A revision that has a value in a vanished column can't be restored. If the column was "
                "renamed, add --rename OLD=NEW, now or later."
            )
        return warnings + self.tier_problems


def _parse_renames(value: object) -> dict[str, str]:
    """Reads a list in which each item is OLD=NEW, or several with commas between."""
    pairs = [
        [name.strip() for name in part.split("=")] for item in as_list(value) for part in str(item).split(",")
    ]
    for pair in pairs:
        if len(pair) != 2 or not all(
            name.isprintable() and 0 < len(name.encode()) <= MAX_IDENTIFIER_BYTES for name in pair
        ):
            raise Refusal(
                f"it requires two column names, like created_by=author, not {'='.join(pair)[:80]!r}."
            )
    names = [name for pair in dict.fromkeys(map(tuple, pairs)) for name in pair]
    for name in names:
        if names.count(name) > 1:
            raise Refusal(f"it names the column {name} twice.")
        if name in OUR_COLUMNS:
            raise Refusal(f"the column {name} is the archive's own.")
    return {pair[0]: pair[1] for pair in pairs}


class AdoptOptions(OperationOptions):
    rename: Annotated[
        dict[str, str] | None, parsed_by(_parse_renames), Selector(), Flag(metavar="OLD=NEW")
    ] = Field(
        default=None, description="A column that the platform renamed. Its archived values get the new name."
    )
    take_over: Annotated[Switch, Flag("--take-over")] = Field(
        default=False,
        description="This archive replaces the one at its former addresses: forget them, and own the cold "
        "tier.",
    )


@dataclass(kw_only=True)
class AdoptOutcome(Outcome):
    differences: Differences | None = None

    @property
    def accepted(self) -> bool:
        return self.executed and self.status is Status.COMPLETED

    @property
    def summary(self) -> str:
        if self.accepted:
            return "The differences are accepted."
        if self.status is not Status.COMPLETED:
            return "The next adopt shows what is still to accept."
        if self.differences and self.differences.lines:
            return "Nothing was changed. Accept this with --yes."
        return "The store is as the archive recorded it. There is nothing to adopt."

    def as_json(self) -> dict[str, Any]:
        differences = asdict(self.differences) if self.differences else {}
        return super().as_json() | {"accepted": self.accepted, **differences}


class Adopt(Operation[AdoptOptions, Differences, AdoptOutcome]):
    """Accept new addresses, columns or shards, or another archive.

    Shows how they differ from what was recorded. Only --yes accepts.
    """

    # It has no job, since only an administrator on the host may accept such a change.
    name = "adopt"
    options_model = AdoptOptions
    effect, yes_help = Effect.WRITES_WITH_YES, "Accept the differences."
    activity = "Adopting"
    after_deadline = "Adopt again to finish."
    has_short_preview = True

    def new_outcome(self) -> AdoptOutcome:
        return AdoptOutcome()

    def plan(self) -> Differences:
        found = find_differences(self.session, self.options.rename, take_over=self.options.take_over)
        self.outcome.differences = found
        if self.writes and not found.lines:
            refuse_any(found.tier_problems)
        for line in [*(f"{line}." for line in found.lines), *(f"Note: {each}" for each in found.warnings)]:
            self.observer.announce(line)
        if self.writes and found.lines:
            self._refuse_what_would_fail(found)
        return found

    def _refuse_what_would_fail(self, plan: Differences) -> None:
        session, journal = self.session, self.session.archive.journal
        refuse_any(_access_problems(session, plan))
        if journal.exists() and journal.is_beating([Mode.REBALANCE], session.stop.sleep):
            refuse_any(
                ["A rebalance is running, and the shard that it moves could miss the change. Stop it."]
            )
        for table in _tables(session, plan.kinds):
            columns = session.store.catalog.columns(table.kind)
            self.throttle.run(partial(table.confirm_lossless, columns, plan.renames, session.settings.cold))

    def has_work(self, plan: Differences) -> bool:
        return bool(plan.lines)

    def prepare_journal(self, plan: Differences) -> None:
        """Accepts the differences that would keep any execution from opening."""
        session = self.session
        session.addresses.allow_writes()
        session.create_journal()
        session.retry(partial(session.addresses.accept, take_over=plan.take_over))
        if plan.missing:
            session.retry(session.identity.forget)
        if plan.standbys:
            session.retry(session.standbys.accept)

    def recorded(self, plan: Differences) -> Mapping[str, Any]:
        return asdict(plan)

    def execute(self, plan: Differences, execution: Execution) -> None:
        session = self.session
        for schema in session.archive.schemas:
            wait_while(partial(session.retry, schema.finish_handovers), session, self.observer, Wait.STANDBYS)
        for table in _tables(session, plan.kinds):
            columns = session.store.catalog.columns(table.kind)
            alter = partial(table.adopt, columns, plan.renames, session.settings.cold)
            self.throttle.run(alter, writes_to=[table.database])
        preflight.follow_live_columns(session, plan.kinds, in_archive=False)
        if plan.recorded_shards:
            follow_resharding(self.throttle, execution.id)
        if plan.take_over:
            session.retry(partial(_take_over_tier, session))
        # This comes last: until every node has it, all other commands are refused.
        for schema in session.archive.schemas:
            session.retry(schema.record_store)


def find_differences(
    session: Session, renames: Mapping[str, str] | None = None, *, take_over: bool = False
) -> Differences:
    """Compares the store and the archive with their records. It refuses what can't be accepted."""
    with before_any_write():
        markers, missing = _markers(session), session.identity.differences()
        if not (markers or missing):
            raise Refusal(
                f"There is nothing to adopt: {session.archive.data.home.node} has no schema "
                f"{session.archive.data.name}. The first operation creates it."
                + ("" if session.settings.archive_nodes else f" {Key.ARCHIVE_NODES} is not set.")
            )
        refuse_any(problem for schema in session.archive.schemas for problem in schema.twin_problems())
        catalog, addresses = session.store.catalog, session.store.addresses
        refuse_any(problem for shards in catalog.shards.values() for problem in column_problems(shards[0]))
        recorded = sorted({tuple(marker.store_addresses) for *_, marker in markers} - {tuple(addresses)})
        columns = preflight.changed_columns(
            session, catalog.kinds, in_archive=bool(session.settings.archive_nodes)
        )
        for kind in catalog.kinds if session.settings.archive_nodes else ():
            refuse_any(name_problems(kind, catalog.columns(kind)))
        renamed = [
            each for old, new in (renames or {}).items() for each in _renames(session, old, new, columns)
        ]
        counts = sorted({count for each in session.archive.schemas for count in each.other_shard_counts()})
        address_changes = session.addresses.changes(take_over=take_over)
        folder = session.retry(partial(tiers.owned_folder, session)) if take_over else None
        tier_problems = [] if take_over else _tier_problems_after(session, address_changes)
        standbys = session.standbys.differences()
    return Differences(
        recorded_addresses=[list(each) for each in recorded],
        live_addresses=addresses,
        columns=columns,
        renames=renamed,
        missing=missing,
        recorded_shards=counts,
        live_shards=session.settings.shards,
        archive_addresses=address_changes,
        take_over=take_over,
        foreign_folder=ForeignFolder(folder.url, folder.owners) if folder and folder.is_foreign else None,
        tier_problems=tier_problems,
        standbys=standbys,
    )


def _tier_problems_after(session: Session, changes: Sequence[AddressChange]) -> list[str]:
    # Once accepted, another address of the same database owns whatever the first one does.
    is_second_address = changes and all(each.is_same_database for each in changes)
    return [] if is_second_address else session.retry(partial(tiers.foreign_folder_problems, session))


def _take_over_tier(session: Session) -> None:
    if folder := tiers.owned_folder(session):
        folder.take_over()


def _renames(session: Session, old: str, new: str, changes: Sequence[ColumnChange]) -> list[Rename]:
    """Returns the rename for each kind whose live table has made it, or has given `old` an unsafe type."""
    known = {
        kind: {each.name for each in changes if each.kind is kind and each.old}
        for kind in session.store.catalog.kinds
    }
    for table in _tables(session, session.store.catalog.kinds):
        known[table.kind] |= {column.name for column in table.columns()}
    found = []
    for kind, names in known.items():
        live = session.store.catalog.columns(kind)
        renamed = has_column(live, new) and not has_column(live, old)
        retyped = any(
            each.kind is kind and each.name == old and each.new and not each.safe for each in changes
        )
        if old in names and (renamed or (retyped and not has_column(live, new))):
            found.append(Rename(kind, old, new))
    if not found:
        names = {name for each in known.values() for name in each} - set(OUR_COLUMNS)
        refuse_any(
            [
                f"--rename {old}={new}: no live table has {new} in place of {old}."
                if old in names
                else f"--rename {old}={new}: the archive has no column {old}. {nearest(old, names)}"
            ]
        )
    return found


def _markers(session: Session) -> list[tuple[ArchiveSchema, Database, Marker]]:
    return [(schema, *marked) for schema in session.archive.schemas for marked in schema.marked.items()]


def _tables(session: Session, kinds: Sequence[Kind]) -> list[ArchiveTable]:
    kinds = kinds if session.settings.archive_nodes else []
    return [table for kind in kinds for table in session.archive.tables(kind)]


def _access_problems(session: Session, differences: Differences) -> list[str]:
    problems = preflight.journal_access_problems(session)
    for schema, database, _ in _markers(session):
        problems += read_only_problems(database)
        if differences.recorded_addresses or differences.recorded_shards or differences.archive_addresses:
            problems += privilege_problems(database, [Table(schema.name, "archive_marker")], ["UPDATE"])
    if differences.recorded_shards and session.settings.archive_nodes:
        problems += session.standbys.problems(
            session.store.databases, session.archive.data.placed_on, despite_missing=True
        )
        for table in _tables(session, session.store.catalog.kinds):
            added = range(table.directory.shards, differences.live_shards)
            problems += table.resharding_problems(
                [n for n in added if table.directory.database(n) is table.database]
            )
    for table in _tables(session, differences.kinds):
        problems += privilege_problems(table.database, [table.parent], ["SELECT"])
        problems += table.publication_problems(session.store.catalog.columns(table.kind), differences.renames)
    return problems
