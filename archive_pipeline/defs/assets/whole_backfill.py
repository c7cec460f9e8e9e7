"""Accepts or refuses a backfill as a whole, so that no asset moves a row of a backfill that is refused.

A backfill has a step `plan` for each asset of each run. They come in any order, also at once on several
hosts. So each of them checks all assets and partitions, until one has stored a verdict for the others.

Dagster's storage has no locks, so two steps may store opposite verdicts. Each verdict has its own key, which
is never removed, and a step reads both keys after it has written one. It goes on only if it finds no refusal.
It says that nothing was changed only if it finds no acceptance. The two can't both happen.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property

from archive_pipeline.defs import internals
from archive_pipeline.defs.assets.partitions import GRIDS, Backfill
from archive_pipeline.defs.assets.unfinished_backfills import refuse_a_dropped_rule, remember_rules
from archive_pipeline.defs.names import BACKFILL_TAG
from archive_pipeline.errors import Refusal, cause_of, refuse_any
from archive_pipeline.operations.run.plan import check_operation
from archive_pipeline.session.session import Session

_ONLY_THIS_STEP = "This step changed nothing. Other assets or runs may have: see each run's tag `count`."


class WholeBackfill:
    """All that was launched together with one step's share: a backfill, or a single run of assets."""

    def __init__(self, own: Backfill) -> None:
        self._own, self._instance, run = own, own.context.instance, own.context.run
        backfill_id = run.tags.get(BACKFILL_TAG)
        # A re-executed run inherits the tag until the backfill ends. It was launched alone, so it needs a
        # verdict of its own. But a refusal has said that the backfill changes nothing, and holds for it too.
        is_alone = run.parent_run_id and not internals.stored(self._instance, [f"refused/{backfill_id}"])
        self._targets = (
            internals.partitions_of_backfill(self._instance, backfill_id)
            if backfill_id and not is_alone
            else {}
        )
        self._knows_all_runs = bool(self._targets) or backfill_id is None
        name = backfill_id if self._targets else run.run_id
        self._accepted_key, self._refused_key = f"accepted/{name}", f"refused/{name}"

    @contextmanager
    def refused_together(self) -> Iterator[None]:
        """Surrounds the step's planning. A refusal from before the acceptance refuses every other step."""
        try:
            self._repeat_refusal()
            # The rules are stored before anything can refuse, even the reading of the settings.
            if not (self._own.is_dry_run or self._verdicts()):
                remember_rules(self._shares, is_accepted=False)
            yield
        except Refusal as refusal:
            if not self._verdicts():
                internals.store(self._instance, self._refused_key, str(refusal))
            if self._knows_all_runs and self._accepted_key not in self._verdicts():
                raise
            raise Refusal(f"{cause_of(refusal)}\n{_ONLY_THIS_STEP}") from None

    def check(self, session: Session) -> None:
        """Refuses a config or a selection that is wrong for any asset."""
        if self._verdicts():
            return
        problems: list[str] = []
        is_dry = self._own.is_dry_run
        for share in self._shares:
            with self._noting_refusal(share, problems):
                share.parameters()
        refuse_any(problems or ([] if is_dry else self._forgotten_assets()))
        if not is_dry:
            refuse_a_dropped_rule(self._shares, session.settings)
        for share in self._shares:
            with self._noting_refusal(share, problems):
                share.refuse_unknown_scopes(session)
        refuse_any(problems)

    def accept(self, session: Session) -> None:
        """Lets the backfill begin, if the databases allow every asset's work and no step has refused it."""
        problems: list[str] = []
        for share in [] if self._verdicts() else self._shares:
            # The step's own planning has just checked its own partitions.
            if share.grid is not self._own.grid or share.partitions != self._own.partitions:
                with self._noting_refusal(share, problems):
                    check_operation(session, share.parameters(), share.partitions)
        refuse_any(problems)
        if not self._verdicts():
            if not self._own.is_dry_run:
                remember_rules(self._shares, is_accepted=True)
            internals.store(self._instance, self._accepted_key, True)
        self._repeat_refusal()

    @cached_property
    def _shares(self) -> list[Backfill]:
        """Each selected asset, with its partitions in all the runs."""
        own = self._own
        targets: dict[str, Collection[str]] = {**self._targets} or dict.fromkeys(
            internals.assets_of_run(own.context), own.keys
        )
        # The run's range has other keys than its backfill if someone has deleted or added one since.
        targets = targets | {own.grid.asset: {*targets.get(own.grid.asset, ()), *own.keys}}
        selected = [grid for grid in GRIDS.values() if targets.get(grid.asset)]
        return [Backfill(own.context, grid, targets[grid.asset]) for grid in selected]

    def _verdicts(self) -> dict[str, str]:
        return internals.stored(self._instance, [self._accepted_key, self._refused_key])

    def _repeat_refusal(self) -> None:
        if message := self._verdicts().get(self._refused_key):
            raise Refusal(message)

    @contextmanager
    def _noting_refusal(self, share: Backfill, problems: list[str]) -> Iterator[None]:
        """Adds a refusal to `problems`, and names its asset, since the step of any asset may show it."""
        try:
            yield
        except Refusal as refusal:
            problems.append(
                f"{share.grid.asset}: {cause_of(refusal)}" if self._shares[1:] else cause_of(refusal)
            )

    def _forgotten_assets(self) -> list[str]:
        """Returns a problem for each selected asset that has no config, while another has parameters."""
        configured = self._own.assets_with_parameters
        return [
            f"There are parameters under {configured[0]}, but none under {share.grid.asset}, which would run "
            "with the defaults. Give it its own, or `config: {}` if you mean the defaults."
            for share in self._shares
            if configured and not share.has_config
        ]
