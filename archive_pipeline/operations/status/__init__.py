"""Reads from the journal the latest executions, what is overdue or unverified, and which shards grew."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta
from functools import cache, cached_property

from archive_pipeline.errors import Refusal, refuse_any
from archive_pipeline.execution.operations_file import NamedOperation
from archive_pipeline.journal.coverage import Coverage, Periods, read_coverage, selected_scopes
from archive_pipeline.journal.executions import (
    ABANDONED_AFTER_SECONDS,
    ExecutionRecord,
    Journal,
    Mode,
    Status,
)
from archive_pipeline.journal.summaries import read_running
from archive_pipeline.journal.verifications import VerificationState, read_verification_states
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.errors import DatabaseFailure, before_any_write
from archive_pipeline.selection.scopes import unknown_shards
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.store.scopes import names_on, relation_scopes, scope_of
from archive_pipeline.store.space import inserted_revisions

# PostgreSQL's counts of inserts, by shard and kind. The keys are text, as a sensor keeps them in JSON.
Counters = dict[str, dict[str, int]]


@dataclass(frozen=True)
class Overdue:
    """Some work that is late on these shards."""

    # None for a job that is judged by whole shards.
    kind: Kind | None
    # None for all scopes.
    scopes: tuple[str, ...] | None
    # None for both single-period and multi-period etalons.
    periods: Periods | None
    shards: tuple[int, ...]


@dataclass(frozen=True)
class Freshness:
    """How recently a selection was archived."""

    selection: Parameters
    coverage: list[Coverage]
    # Why the store could not list its scopes. We then assumed that it has all of them.
    store_problem: str | None
    # By the journal's clock.
    now: datetime

    @property
    def last_passes(self) -> dict[int, datetime | None]:
        """For each shard, the oldest of the last passes of its selected scopes. None if one had no pass."""
        by_shard = defaultdict(list)
        for each in self.coverage:
            by_shard[each.shard].append(each.as_of)
        return {
            shard: min(each.time for each in passes if each) if all(passes) else None
            for shard, passes in by_shard.items()
        }

    def overdue(self, max_age_hours: float) -> list[Overdue]:
        """Returns what has had no pass for so long. Shards with the same overdue scopes share an entry."""
        late: dict[tuple[Kind, int, Periods], list[str | None]] = defaultdict(list)
        for each in self.coverage:
            if each.as_of is None or (self.now - each.as_of.time) / timedelta(hours=1) > max_age_hours:
                late[each.kind, each.shard, each.periods].append(each.scope)
        scopes = {
            (kind, shard, periods): selected_scopes(self.selection, kind)
            if None in names
            else tuple(filter(None, names))
            for (kind, shard, periods), names in late.items()
        }
        shards = defaultdict(set)
        for (kind, shard, periods), names in scopes.items():
            alike = all(scopes.get((kind, shard, other), ()) == names for other in Periods)
            shards[kind, names, None if alike else periods].add(shard)
        return [Overdue(*what, tuple(sorted(numbers))) for what, numbers in shards.items()]


@dataclass(frozen=True)
class JobFreshness:
    """How recently a job other than archiving was done. It has the same interface as `Freshness`."""

    # When the job was last done, by kind and shard. None if it never was.
    done_at: dict[tuple[Kind | None, int], datetime | None]
    now: datetime
    store_problem = None

    @property
    def last_passes(self) -> dict[int, datetime | None]:
        by_shard = defaultdict(list)
        for (_, shard), moment in self.done_at.items():
            by_shard[shard].append(moment)
        return {shard: min(filter(None, times)) if all(times) else None for shard, times in by_shard.items()}

    def overdue(self, max_age_hours: float) -> list[Overdue]:
        shards = defaultdict(list)
        for (kind, shard), moment in self.done_at.items():
            if moment is None or (self.now - moment) / timedelta(hours=1) > max_age_hours:
                shards[kind].append(shard)
        return [Overdue(kind, None, None, tuple(numbers)) for kind, numbers in shards.items()]


@dataclass(frozen=True)
class VerificationSummary:
    """What `verify` last learnt of each partition of the archive."""

    states: list[VerificationState]
    # By the journal's clock.
    now: datetime

    @property
    def faulty(self) -> list[VerificationState]:
        return [each for each in self.states if each.faults]

    @property
    def never_verified(self) -> list[VerificationState]:
        return [each for each in self.states if not (each.faults or each.verified_at)]

    @property
    def too_large(self) -> list[VerificationState]:
        return [each for each in self.states if each.needs_over_seconds]

    @property
    def oldest(self) -> tuple[VerificationState, datetime] | None:
        """The partition that was verified longest ago, and when. Those with a fault are left out."""
        sound = [(each, each.verified_at) for each in self.states if each.verified_at and not each.faults]
        return min(sound, key=lambda pair: pair[1], default=None)

    def as_json(self) -> dict[str, object]:
        oldest = None if self.faulty or self.never_verified else self.oldest
        return {
            "oldest_verified_at": oldest and oldest[1],
            "oldest_age_hours": oldest and (self.now - oldest[1]) / timedelta(hours=1),
            "never_verified": len(self.never_verified),
            "with_faults": len(self.faulty),
            "partitions": [asdict(each) for each in self.states],
        }


def read_verification_summary(session: Session, shards: Collection[int] | None = None) -> VerificationSummary:
    """Reads each partition's last verification, also of one dropped since. It needs no live node."""
    archive, journal = session.archive, session.archive.journal
    with before_any_write():
        known = read_verification_states(journal)
        places = set(known)
        for kind in Kind if session.settings.archive_nodes else ():
            for table in archive.tables(kind):
                places |= {(kind, partition.number) for partition in table.partitions()}
        standings = [
            known.get((kind, shard), VerificationState(kind, shard))
            for kind, shard in sorted(places, key=lambda place: (list(Kind).index(place[0]), place[1]))
            if shards is None or shard in shards
        ]
        return VerificationSummary(standings, journal.clock.now())


def read_job_freshness(session: Session, operation: NamedOperation) -> JobFreshness:
    """Reads when the operation's job was last done on each shard.

    Any verification counts. For other jobs only this operation counts, as others may use another age.
    """
    journal, selected = session.archive.journal, operation.parameters.shards
    if operation.job == Mode.VERIFY and (found := read_verification_summary(session, selected)).states:
        return JobFreshness(
            {(each.kind, each.shard): None if each.faults else each.verified_at for each in found.states},
            found.now,
        )
    with before_any_write():
        shards = session.settings.shards if operation.job == Mode.COMPACT else session.archive.shards
        completions = journal.completions(operation.job, operation.name)
        return JobFreshness(
            {
                (None, shard): max((at for on, at in completions if on is None or shard in on), default=None)
                for shard in selected or range(shards)
            },
            journal.clock.now(),
        )


def read_executions(session: Session, limit: int, operation_name: str | None = None) -> list[ExecutionRecord]:
    """Returns the latest executions, after closing the abandoned ones in the journal."""
    with before_any_write():
        session.refuse_a_foreign_journal()
        journal = session.archive.journal
        if journal.exists():
            # A monitoring user may lack the privilege to write. It still sees dead executions as FAILED.
            with suppress(DatabaseFailure):
                journal.fail_abandoned()
        return latest_executions(journal, limit, operation_name)


def latest_executions(
    journal: Journal, limit: int, name: str | None = None, *, edits: bool | None = None
) -> list[ExecutionRecord]:
    """Reads the latest executions, and writes nothing. One whose heartbeat stopped is shown as FAILED.

    People get the `edits` in a list of their own, so that a few of them can't hide last night's work.
    """
    if not journal.exists():
        return []
    now = journal.clock.now()
    return [
        _failed_if_silent(each, now) for each in journal.executions(limit, operation_name=name, edits=edits)
    ]


def read_waits(session: Session, executions: list[ExecutionRecord]) -> dict[int, list[str]]:
    """Returns what each running execution waits for, by its id."""
    if all(each.status != Status.STARTED for each in executions):
        return {}
    with before_any_write():
        return {each.execution_id: each.waits for each in read_running(session.archive.journal)}


def read_freshness(session: Session, selection: Parameters) -> Freshness:
    """Reads when the selection was last archived. If the store is down, any scope is assumed to exist."""
    shards = selection.shards or range(session.settings.shards)
    with before_any_write():
        refuse_any(session.archive.data.ownership_problems() + unknown_shards(session, shards))
        contents = _StoreContents(session)
        kinds = list(selection.kinds)
        # An operation for classifications alone is refused where there are none, so it stays overdue.
        if Kind.CLASSIFIER in kinds and len(kinds) > 1 and not contents.may_have_classifications():
            kinds.remove(Kind.CLASSIFIER)
        places = [(kind, shard) for kind in kinds for shard in shards]
        coverage = read_coverage(session.archive.journal, selection, places, cache(contents.scopes_on))
        return Freshness(selection, coverage, contents.problem, session.archive.journal.clock.now())


class _StoreContents:
    """Asks the live store which kinds and scopes it has. After one failure it does not ask again."""

    def __init__(self, session: Session) -> None:
        self.problem: str | None = None
        self._store = session.store

    def may_have_classifications(self) -> bool:
        with self._noting_failure():
            return Kind.CLASSIFIER in self._store.catalog.kinds
        return True

    def scopes_on(self, kind: Kind, number: int) -> set[str] | None:
        if self.problem is None:
            with self._noting_failure():
                if kind not in self._store.catalog.kinds:
                    return set()
                shard = self._store.catalog.shards[kind][number]
                types = self._relation_scopes if kind is Kind.RELATION else {}
                return {scope_of(kind, name, types) for name in names_on(self._store.database(shard), shard)}
        return None

    @cached_property
    def _relation_scopes(self) -> dict[str, str | None]:
        return relation_scopes(self._store)

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except (DatabaseFailure, Refusal) as error:
            self.problem = str(error).partition("\n")[0]


def _failed_if_silent(execution: ExecutionRecord, now: datetime) -> ExecutionRecord:
    silence = (now - execution.last_updated).total_seconds()
    dead = execution.status == Status.STARTED and silence > ABANDONED_AFTER_SECONDS
    return replace(execution, status=Status.FAILED, exit_code=Status.FAILED) if dead else execution


def grown_shards(session: Session, parameters: Parameters, threshold: int, served: Counters) -> Counters:
    """Returns the counters of the shards with over `threshold` new revisions since their last pass.

    `served` has the counters at the last run of an operation that the journal does not record.
    """
    refuse_any(unknown_shards(session, parameters.shards or ()))
    selected = [
        shard
        for kind in parameters.kinds
        for shard in session.store.catalog.shards.get(kind, ())
        if parameters.shards is None or shard.number in parameters.shards
    ]
    places = [(shard.kind, shard.number) for shard in selected]
    covered_at = defaultdict(list)
    # A tick has no time to scan the store for its scopes. Not knowing them costs one launch at most.
    for each in read_coverage(session.archive.journal, parameters, places, scopes_on=lambda *_: None):
        covered_at[each.kind, each.shard].append(each.as_of.inserted_revisions if each.as_of else 0)
    counters: Counters = {}
    gained: Counter[str] = Counter()
    for database, shards in session.store.by_node(selected):
        with database.reading() as transaction:
            for shard, now in zip(shards, inserted_revisions(transaction, shards), strict=True):
                number = str(shard.number)
                counters.setdefault(number, {})[shard.kind] = now
                gained[number] += min(
                    max(_gain(count, now) for count in covered_at[shard.kind, shard.number]),
                    _gain(served.get(number, {}).get(shard.kind, 0), now),
                )
    return {number: counters[number] for number in counters if gained[number] > threshold}


def _gain(before: int, now: int) -> int:
    # If the count has fallen, the statistics were reset, so all that they count now is new.
    return now - before if before <= now else now
