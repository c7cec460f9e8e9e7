"""Choosing the partitions that have room to give back, and compacting them one at a time."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from psycopg import sql

from archive_pipeline.advice import Advice
from archive_pipeline.checks import preflight
from archive_pipeline.errors import ArchivePipelineError, Failure, refuse_any
from archive_pipeline.execution.turns import take_turn
from archive_pipeline.gate.pause import wait_before_starting
from archive_pipeline.gate.throttle import Throttle, unseen_replicas_notes
from archive_pipeline.journal.executions import Launch, Status
from archive_pipeline.journal.progress import PassProgress, compacted_up_to, record_progress
from archive_pipeline.operations.compact.in_place import InPlace
from archive_pipeline.operations.compact.indexes import (
    drop_leftovers,
    drop_leftovers_at_once,
    indexes_of,
    leftovers_of,
)
from archive_pipeline.operations.compact.obstacles import Busy, Holder, Obstacle, Obstacles
from archive_pipeline.operations.compact.report import Candidate, Compaction, Method, Rewrite
from archive_pipeline.operations.compact.rows import update_problems
from archive_pipeline.postgres.catalog import privilege_problems
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import DatabaseFailure, Locked, before_any_write
from archive_pipeline.postgres.libpq import maintain
from archive_pipeline.postgres.server import read_only_problems, replication
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.reports.report import size
from archive_pipeline.selection.scopes import unknown_shards
from archive_pipeline.session.deadline import deadline_of
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.jobs import COMPACT_OPTIONS, Job
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.store.space import (
    PAGE_BYTES,
    Files,
    SpaceEstimate,
    estimate_space,
    files_of,
    may_vacuum,
)
from archive_pipeline.store.store import LiveShard

_SQL = statements_beside(__file__)
_VACUUM_FULL = sql.SQL("VACUUM (FULL, ANALYZE) {vistory}")
# The platform's queries queue behind a lock that we wait for.
_SHORT_WAIT = {"lock_timeout": "200ms"}
# The estimate of a small partition may be wrong by so much.
_NEGLIGIBLE_BYTES = 8 * PAGE_BYTES
_FIRST_SAFE_REINDEX = 140004


def allowed_by(values: Mapping[str, object]) -> dict[str, bool]:
    """The keywords of `plan` and `rewrite`, from the values of the options."""
    return {name: bool(values.get(name)) for name in ("allow_locks", "allow_standby_conflicts")}


def plan(
    session: Session,
    parameters: Parameters,
    observer: Observer,
    *,
    allow_locks: bool,
    allow_standby_conflicts: bool = False,
) -> list[Candidate]:
    """Only reads. The deadline counts from here, and outside the window this raises `Stopped`."""
    throttle, numbers = Throttle(session, parameters, observer), parameters.shards
    refuse_any(unknown_shards(session, numbers or ()))
    now = session.retry_or_refuse(session.now)
    if deadline := deadline_of(parameters, now, now):
        session.stop_at(deadline)
    wait_before_starting(session, observer)
    method = Method.VACUUM_FULL if allow_locks else Method.IN_PLACE
    with before_any_write():
        shards = [
            shard
            for of_kind in session.store.catalog.shards.values()
            for shard in of_kind
            if numbers is None or shard.number in numbers
        ]
        refuse_any(
            problem
            for database, group in session.store.by_node(shards)
            for problem in privilege_problems(database, [shard.vistory for shard in group], ["SELECT"])
        )
        candidates = []
        for done, shard in enumerate(shards):
            observer.progress(done / len(shards), str(shard))
            database = session.store.database(shard)
            candidates.append(
                throttle.run(partial(_consider, database, shard, method, allow_standby_conflicts))
            )
    return candidates


def _consider(database: Database, shard: LiveShard, method: Method, despite_standbys: bool) -> Candidate:
    space = None
    with suppress(Locked):
        space = estimate_space(database, shard)
        if not space.worth_rewriting and not leftovers_of(database, shard):
            return Candidate(shard, space)
    with database.reading() as live:
        [(is_owner, owner)] = live.rows(_SQL["owner"], shard.vistory.regclass)
        problems = update_problems(live, shard) if method is Method.IN_PLACE else []
        if method is Method.IN_PLACE and live.connection.info.server_version < _FIRST_SAFE_REINDEX:
            problems.append(
                f"{database.node} is older than PostgreSQL 14.4, where REINDEX CONCURRENTLY can omit rows "
                f"from an index. {Advice.LOCKS_OR_UPDATE}"
            )
    if not (is_owner if method is Method.IN_PLACE else may_vacuum(database, shard)):
        problems.append(
            f"{database.node} may not compact {shard.kind.vistory}: that requires the table's owner. "
            f"Connect as {owner}, or as a member of that role."
        )
    elif method is Method.IN_PLACE:
        problems += privilege_problems(database, [shard.vistory], ["UPDATE"])
    if method is Method.IN_PLACE and not despite_standbys:
        problems += _standby_problems(database)
    return Candidate(shard, space, method, tuple(problems))


def _standby_problems(database: Database) -> list[str]:
    """One that will never be promoted counts too, as it may serve queries."""
    with database.reading() as live:
        standbys = replication(live).standbys
    return [
        f"{database.node} feeds {standby}. Truncating a file requires a brief exclusive lock, which may "
        f"cancel queries there, even with hot_standby_feedback. {Advice.ALLOW_STANDBY_CONFLICTS}"
        for standby in standbys[:1]
    ]


def rewrite(
    session: Session,
    candidates: list[Candidate],
    parameters: Parameters,
    launch: Launch,
    observer: Observer,
    *,
    allow_locks: bool,
    allow_standby_conflicts: bool = False,
) -> Compaction:
    """A stop or a failure is reported, not raised, with what was given back before it."""
    # The smallest comes first, so that the space it frees serves the larger ones.
    work = sorted(
        (each for each in candidates if each.method), key=lambda c: c.space.rewritten if c.space else 0
    )
    if not work:
        return Compaction(candidates)
    refuse_any(problem for each in work for problem in each.problems)
    with before_any_write():
        databases = list(dict.fromkeys(session.store.database(each.shard) for each in work))
        problems = [problem for database in databases for problem in read_only_problems(database)]
        refuse_any(problems or preflight.journal_problems(session))
        notes = unseen_replicas_notes(databases)
    recorded = parameters.model_dump(
        mode="json", include={each.name for each in COMPACT_OPTIONS} - {"dry_run"}
    ) | {
        "allow_locks": allow_locks,
        "allow_standby_conflicts": allow_standby_conflicts,
    }
    throttle = Throttle(session, parameters, observer)
    execution = session.open_execution(Job.COMPACT, launch, recorded, passes=len(work))
    assert execution.id is not None
    compaction = Compaction(candidates, execution.operation_id, notes)
    first_seen: dict[int, dict[Holder, float]] = defaultdict(dict)
    weights = [each.space.now if each.space else 1 for each in work]

    def progress(number: int, fraction: float, part: str) -> None:
        done = sum(weights[:number]) + weights[number] * fraction
        observer.progress(done / sum(weights), f"{part} of {work[number].shard}")

    with suppress(ArchivePipelineError), execution:
        for number, candidate in enumerate(work):
            obstacles = Obstacles(throttle, candidate.shard, first_seen[candidate.shard.node])
            _Pass(obstacles, execution.id, compaction, partial(progress, number)).run(
                candidate, allow_standby_conflicts
            )
        if compaction.failure:
            raise Failure(compaction.failure)
    compaction.status, compaction.message = execution.status, execution.message
    if compaction.failure and compaction.message != compaction.failure:
        # A later stop or error must not hide it.
        compaction.status, compaction.message = Status.FAILED, f"{execution.message} {compaction.failure}"
        with suppress(DatabaseFailure):
            execution.close(compaction.status, compaction.message)
    return compaction


class _Pass:
    """One partition's turn, from its row in the journal to its line in the report."""

    def __init__(
        self,
        obstacles: Obstacles,
        execution_id: int,
        compaction: Compaction,
        progress: Callable[[float, str], None],
    ) -> None:
        self._obstacles, self._execution_id = obstacles, execution_id
        self._compaction, self._progress = compaction, progress
        self._session, self._shard = obstacles.throttle.session, obstacles.shard
        self._database, self._journal = obstacles.database, self._session.archive.journal
        page = self._session.retry(
            partial(compacted_up_to, self._journal, self._shard.kind, self._shard.number)
        )
        self._row = PassProgress(self._shard.kind, self._shard.number, page, False, inserted_revisions=0)

    def run(self, candidate: Candidate, despite_standbys: bool) -> None:
        take_turn(self._session, self._execution_id, self._row, self._obstacles.throttle.observer)
        before, outcome, cause = candidate.space.now if candidate.space else 0, "unfinished", None
        try:
            self._progress(0, "size")
            # The plan may be hours old.
            space = self._estimate()
            before = space.now
            self._obstacles.run(partial(drop_leftovers, self._database, self._shard))
            if space.worth_rewriting and candidate.method is Method.VACUUM_FULL:
                self._vacuum_full()
            elif space.worth_rewriting:
                self._in_place(space, despite_standbys)
            outcome = "rewritten" if space.worth_rewriting else "not worth it"
        except Obstacle as obstacle:
            outcome, cause = "busy" if isinstance(obstacle, Busy) else "blocked", str(obstacle)
        finally:
            if outcome in ("unfinished", "busy", "blocked"):
                self._tidy_up()
            after = before
            with suppress(DatabaseFailure):
                after = self._files(stoppable=False).total
            self._compaction.rewrites[self._shard] = Rewrite(before or after, after, outcome, cause)
            self._row = replace(self._row, finished=outcome != "unfinished", bytes=max(0, before - after))
            if not self._row.finished:
                # The error that is on its way says more than one of the journal's would.
                with suppress(DatabaseFailure):
                    self._record()
        self._session.retry_after_stop(self._record)

    def _in_place(self, space: SpaceEstimate, despite_standbys: bool) -> None:
        def remember_page(page: int) -> None:
            self._row = replace(self._row, done_lsn=page)
            self._session.retry(self._record)

        def before_cutting() -> None:
            if not despite_standbys:
                for problem in self._session.retry(partial(_standby_problems, self._database)):
                    raise Obstacle(problem.rstrip("."))

        in_place = InPlace(self._obstacles, space, self._progress, remember_page, before_cutting)
        in_place.compact(from_page=self._row.done_lsn)
        left = self._estimate()
        # An index that was just built has no room to spare, whatever the estimate says.
        if _is_worth_naming(replace(left, indexes=0)):
            raise Obstacle(self._why_still_large(left))

    def _why_still_large(self, left: SpaceEstimate) -> str:
        def may_rebuild_toast_index() -> bool:
            with self._database.reading() as live:
                return any(index.of_toast for index in indexes_of(live, self._shard))

        if left.toast_index * 2 > left.heap + left.toast and not self._session.retry(may_rebuild_toast_index):
            user = sql.Identifier(self._database.node.user).as_string()
            return (
                f"the free space is in TOAST's index, which {self._database.node} may not rebuild. A "
                f"superuser can allow that with GRANT USAGE ON SCHEMA pg_toast TO {user}"
            )
        return self._obstacles.why_not_cut() or (
            f"about {size(left.heap + left.toast)} stay, because the file was never out of use for a "
            f"moment, or its rows don't fit the free space. {Advice.LOCKS_REWRITE}"
        )

    def _vacuum_full(self) -> None:
        filenode = self._obstacles.run(self._files).filenode

        def attempt() -> None:
            # An earlier attempt may have failed only after the rewrite, as in ANALYZE.
            if self._files().filenode == filenode:
                statement = self._shard.compose(_VACUUM_FULL)
                warnings = maintain(self._database, statement, _SHORT_WAIT, gives_way=False)
                if self._files().filenode == filenode:
                    raise Obstacle(f"VACUUM FULL did not shrink it. {' '.join(warnings)}".strip(". "))

        self._progress(0, "rewrite")
        self._obstacles.outlast_lock_holders()
        self._obstacles.run(attempt)
        # A rewrite copies the dead rows that someone may still see.
        if _is_worth_naming(self._estimate()) and (cause := self._obstacles.old_snapshot()):
            raise Obstacle(cause)

    def _tidy_up(self) -> None:
        try:
            drop_leftovers_at_once(self._database, self._shard)
        except DatabaseFailure:
            self._compaction.notes.append(
                f"If a build of an index of {self._shard.vistory.name} was interrupted, its invalid copy is "
                "still there. The next compact drops it."
            )

    def _estimate(self) -> SpaceEstimate:
        return self._obstacles.run(partial(estimate_space, self._database, self._shard))

    def _files(self, *, stoppable: bool = True) -> Files:
        with self._database.reading(stoppable=stoppable) as live:
            return files_of(live, self._shard)

    def _record(self) -> None:
        record_progress(self._journal, self._execution_id, [self._row])


def _is_worth_naming(left: SpaceEstimate) -> bool:
    return left.worth_rewriting and left.gives_back > _NEGLIGIBLE_BYTES
