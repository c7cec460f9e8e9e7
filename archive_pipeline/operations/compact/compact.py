"""Compacting one live partition: its turn, its method, and its rows in the journal and in the outcome."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from psycopg import sql

from archive_pipeline.advice import Advice
from archive_pipeline.execution.turns import take_turn
from archive_pipeline.journal.progress import PassProgress, compacted_up_to, record_progress
from archive_pipeline.operations.compact.in_place import InPlaceCompaction
from archive_pipeline.operations.compact.indexes import drop_leftovers, drop_leftovers_at_once, indexes_of
from archive_pipeline.operations.compact.obstacles import Busy, Obstacle, Obstacles
from archive_pipeline.operations.compact.report import Candidate, CompactionResult, CompactOutcome, Method
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.postgres.libpq import run_maintenance
from archive_pipeline.postgres.server import replication
from archive_pipeline.reports.report import size
from archive_pipeline.store.space import PAGE_BYTES, PartitionFiles, SpaceEstimate, estimate_space, files_of

_VACUUM_FULL = sql.SQL("VACUUM (FULL, ANALYZE) {vistory}")
# While we wait for the exclusive lock, the platform's queries queue behind us.
_SHORT_WAIT = {"lock_timeout": "200ms"}
# The estimate of a small partition may be wrong by so much.
_NEGLIGIBLE_BYTES = 8 * PAGE_BYTES


def standby_problems(database: Database) -> list[str]:
    """Names a standby whose queries a truncation may cancel. One that is never promoted counts too."""
    with database.reading() as live:
        standbys = replication(live).standbys
    return [
        f"{database.node} feeds {standby}. Truncating a file requires a brief exclusive lock, which may "
        f"cancel queries there, even with hot_standby_feedback. {Advice.ALLOW_STANDBY_CONFLICTS}"
        for standby in standbys[:1]
    ]


class PartitionCompaction:
    def __init__(
        self,
        obstacles: Obstacles,
        execution_id: int,
        outcome: CompactOutcome,
        progress: Callable[[float, str], None],
    ) -> None:
        self._obstacles, self._execution_id = obstacles, execution_id
        self._outcome, self._progress = outcome, progress
        self._session, self._shard = obstacles.throttle.session, obstacles.shard
        self._database, self._journal = obstacles.database, self._session.archive.journal
        page = self._session.retry(
            partial(compacted_up_to, self._journal, self._shard.kind, self._shard.number)
        )
        self._row = PassProgress(self._shard.kind, self._shard.number, page, False, inserted_revisions=0)

    def run(self, candidate: Candidate, despite_standbys: bool) -> None:
        take_turn(self._session, self._execution_id, self._row, self._obstacles.throttle.observer)
        before, state, cause = candidate.space.now if candidate.space else 0, "unfinished", None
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
            state = "rewritten" if space.worth_rewriting else "not worth it"
        except Obstacle as obstacle:
            state, cause = "busy" if isinstance(obstacle, Busy) else "blocked", str(obstacle)
        finally:
            if state in ("unfinished", "busy", "blocked"):
                self._drop_unfinished_indexes()
            after = before
            with suppress(DatabaseFailure):
                after = self._files(stoppable=False).total
            self._outcome.rewrites[self._shard] = CompactionResult(before or after, after, state, cause)
            self._row = replace(self._row, finished=state != "unfinished", bytes=max(0, before - after))
            if not self._row.finished:
                # An error is already being raised, and a failure of the journal must not replace it.
                with suppress(DatabaseFailure):
                    self._record()
        self._session.retry_after_stop(self._record)

    def _in_place(self, space: SpaceEstimate, despite_standbys: bool) -> None:
        def remember_page(page: int) -> None:
            self._row = replace(self._row, done_lsn=page)
            self._session.retry(self._record)

        def fail_on_standbys() -> None:
            if not despite_standbys:
                for problem in self._session.retry(partial(standby_problems, self._database)):
                    raise Obstacle(problem.rstrip("."))

        in_place = InPlaceCompaction(self._obstacles, space, self._progress, remember_page, fail_on_standbys)
        in_place.compact(from_page=self._row.done_lsn)
        left = self._estimate()
        # An index that was just built has no room to spare, whatever the estimate says.
        if _is_still_large(replace(left, indexes=0)):
            raise Obstacle(self._why_still_large(left))

    def _why_still_large(self, left: SpaceEstimate) -> str:
        read_indexes = partial(indexes_of, self._database, self._shard)
        mostly_toast_index = left.toast_index * 2 > left.heap + left.toast
        if mostly_toast_index and not any(index.of_toast for index in self._session.retry(read_indexes)):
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
                warnings = run_maintenance(self._database, statement, _SHORT_WAIT, gives_way=False)
                if self._files().filenode == filenode:
                    raise Obstacle(f"VACUUM FULL did not shrink it. {' '.join(warnings)}".strip(". "))

        self._progress(0, "rewrite")
        self._obstacles.wait_for_lock_holders()
        self._obstacles.run(attempt)
        # A rewrite copies the dead rows that someone may still see.
        if _is_still_large(self._estimate()) and (cause := self._obstacles.why_dead_rows_stay()):
            raise Obstacle(cause)

    def _drop_unfinished_indexes(self) -> None:
        try:
            drop_leftovers_at_once(self._database, self._shard)
        except DatabaseFailure:
            self._outcome.notes.append(
                f"If a build of an index of {self._shard.vistory.name} was interrupted, its invalid copy is "
                "still there. The next compact drops it."
            )

    def _estimate(self) -> SpaceEstimate:
        return self._obstacles.run(partial(estimate_space, self._database, self._shard))

    def _files(self, *, stoppable: bool = True) -> PartitionFiles:
        with self._database.reading(stoppable=stoppable) as live:
            return files_of(live, self._shard)

    def _record(self) -> None:
        record_progress(self._journal, self._execution_id, [self._row])


def _is_still_large(left: SpaceEstimate) -> bool:
    return left.worth_rewriting and left.gives_back > _NEGLIGIBLE_BYTES
