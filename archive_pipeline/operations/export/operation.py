"""The command `export`: its plan, its work and its outcome."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from archive_pipeline.advice import Advice
from archive_pipeline.checks.preflight import (
    Inventory,
    NoArchive,
    archive_problems,
    live_problems,
    take_inventory,
)
from archive_pipeline.errors import refuse_any
from archive_pipeline.execution.operation import Effect, Operation
from archive_pipeline.journal.executions import Status
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.export.options import ExportOptions
from archive_pipeline.operations.export.origins import Origin, origins_of, walk
from archive_pipeline.operations.export.revisions import RevisionReader
from archive_pipeline.postgres.database import Database
from archive_pipeline.reports.outcome import Outcome
from archive_pipeline.selection.scopes import relation_scopes_of, select
from archive_pipeline.store.lookup import find_etalons, pages_of

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class ExportPlan:
    # For each kind to export, the names of its etalons, or None for all.
    names: dict[Kind, tuple[str, ...] | None]
    # The origins of the etalons that were named, if any were.
    named: dict[Kind, list[Origin]] | None
    relation_scopes: Mapping[str, str | None]
    inventory: Inventory
    # The size of each kind, for the progress.
    weights: dict[Kind, int]


@dataclass
class ExportTotals:
    revisions: int = 0
    changes: int = 0
    undecoded: int = 0
    after_gap: int = 0


@dataclass(kw_only=True)
class ExportOutcome(Outcome):
    directory: Path
    totals: ExportTotals = field(default_factory=ExportTotals)

    @property
    def failed(self) -> bool:
        """A stopped export has deleted its files, and a script must not go on to read them."""
        return self.status is not Status.COMPLETED

    @property
    def summary(self) -> str:
        if self.failed:
            return "Nothing was exported."
        return (
            f"Exported {self.totals.revisions:,} revisions and {self.totals.changes:,} changes to "
            f"{self.directory}. The files have personal data, and a purge or an expiry does not reach them. "
            "Delete them when you no longer need them."
        )

    def as_json(self) -> dict[str, Any]:
        totals = ExportTotals() if self.failed else self.totals
        return super().as_json() | {"directory": self.directory, "totals": asdict(totals)}


class Export(Operation[ExportOptions, ExportPlan, ExportOutcome]):
    """Write decoded history as Parquet or CSV, from the live store, the archive and the cold tier.

    DIR/revisions has a row for each revision, and DIR/changes one for each changed attribute.
    It writes to no database.
    """

    # It has no job, since Dagster's UI has no login.
    name = "export"
    options_model = ExportOptions
    effect = Effect.READS
    activity = preview_activity = "Exporting"
    after_deadline = "An export can't be resumed. Give it more time, or select less."

    def new_outcome(self) -> ExportOutcome:
        return ExportOutcome(directory=self.options.directory)

    def plan(self) -> ExportPlan:
        session, options, store = self.session, self.options, self.session.store
        refuse_any(_directory_problems(options.directory))
        refuse_any(_standby_problems(session.databases))
        try:
            inventory = take_inventory(session, options.kinds)
        except NoArchive as absence:
            inventory = Inventory([], [])
            self.outcome.notes.append(str(absence))
        refuse_any(archive_problems(session, inventory.kinds, []))
        etalon_ids, notes = options.find_etalons(session)
        etalons = find_etalons(store, etalon_ids)
        names: dict[Kind, tuple[str, ...] | None] = dict.fromkeys(store.catalog.kinds)
        if etalon_ids and not options.scopes:
            refuse_any(live_problems(session, [each.shard for each in etalons.values()]))
            scopes: Mapping[str, str | None] = relation_scopes_of(session, list(etalons.values()))
        else:
            selection = select(session, options.kinds, None, options.registries, options.classifiers)
            names = selection.names_by_kind
            scopes, notes = selection.relation_scopes, [*notes, *selection.notes]
        named = origins_of(store, inventory.partitions, etalon_ids, etalons) if etalon_ids else None
        self.outcome.notes += notes
        self.outcome.notes += (
            f"The etalon {id} has no origins, so it has no revisions. {Advice.HISTORY.format(id)}"
            for id, etalon in etalons.items()
            if not etalon.origin_ids
        )
        if keyless := sum(len(partition.keyless_rows()) for partition in inventory.partitions):
            self.outcome.notes.append(
                f"{keyless:,} archived revisions have a null in their key, and can't be exported. "
                + Advice.SEE_VERIFY
            )
        return ExportPlan(names, named, scopes, inventory, {kind: self._weight(kind) for kind in names})

    def preview(self, plan: ExportPlan) -> None:
        from archive_pipeline.operations.export.files import ExportFiles
        from archive_pipeline.operations.export.rows import Tabulator

        totals, notes = self.outcome.totals, self.outcome.notes

        def write(revisions: "pa.Table", changes: "pa.Table") -> None:
            files.write(revisions, changes)
            totals.revisions += len(revisions)
            totals.changes += len(changes)
            totals.undecoded += revisions["attributes"].null_count
            totals.after_gap += revisions["after_gap"].combine_chunks().true_count

        with ExportFiles(self.options) as files:
            tabulator = Tabulator(self.options, plan.relation_scopes, write, self.cleanup)
            for kind in plan.names:
                reader = RevisionReader(self.throttle, kind, plan.inventory.of(kind))
                for origins, (start, end) in self._origins(plan, kind):
                    for done, (origin, revisions) in enumerate(reader.read(origins)):
                        self.session.stop.check()
                        tabulator.add(kind, origin, revisions)
                        if not done % 100:
                            self._report(plan, kind, start + (end - start) * min(1, done / len(origins)))
                    self._report(plan, kind, end)
            tabulator.flush()
            notes += self._remarks(tabulator.decoder.met_unknown_fields, files.cut_values)
            selection = self.options.model_dump(mode="json", exclude_unset=True, exclude={"directory"})
            files.finish(
                {"started": self.started, "options": selection, "totals": asdict(totals), "notes": notes}
            )

    def _origins(self, plan: ExportPlan, kind: Kind) -> Iterator[tuple[list[Origin], tuple[float, float]]]:
        names = plan.names[kind]
        groups = walk(self.throttle, kind) if plan.named is None else [(plan.named[kind], (0.0, 1.0))]
        for origins, share in groups:
            yield [each for each in origins if names is None or each.name in names], share

    def _weight(self, kind: Kind) -> int:
        store, pages = self.session.store, 1
        for database, shards in store.by_node(store.catalog.shards[kind]):
            with database.reading() as live:
                pages += pages_of(live, (shard.origins for shard in shards))
        return pages

    def _report(self, plan: ExportPlan, kind: Kind, fraction: float) -> None:
        weights = list(plan.weights.values())
        done = sum(weights[: list(plan.weights).index(kind)]) + fraction * plan.weights[kind]
        self.observer.progress(done / sum(weights), f"{kind}s, {self.outcome.totals.revisions:,} revisions")

    def _remarks(self, met_unknown_fields: bool, cut_values: int) -> Iterator[str]:
        totals = self.outcome.totals
        if totals.undecoded:
            yield (
                f"{totals.undecoded:,} revisions could not be decoded. They are in revisions/ with decoded = "
                "false, and have no rows in changes/."
            )
        if totals.after_gap:
            yield (
                f"{totals.after_gap:,} revisions come after a missing revision number, and have after_gap = "
                "true. The platform skips some numbers. But if an expiry, a wipe or truncate erased them, "
                "the changes of these revisions include other people's."
            )
        if met_unknown_fields:
            yield "Some payloads have fields that this release does not know. Those fields are not exported."
        if cut_values:
            yield f"{cut_values:,} values were too long for Excel, and end with “…”. Parquet has them whole."
        if not totals.revisions and self.options.author:
            yield "No revision matches. Spell the author as in created_by, with the same letter case."


def _standby_problems(databases: Sequence[Database]) -> Iterator[str]:
    for database in databases:
        with database.reading() as transaction:
            if transaction.value("SELECT pg_is_in_recovery()"):
                yield (
                    f"{database.node} is a standby, so we could miss a revision that is being moved. "
                    "Name its primary."
                )


def _directory_problems(directory: Path) -> Iterator[str]:
    try:
        names = [each.name for each in directory.resolve().iterdir()]
    except FileNotFoundError:
        names = []
    except OSError as error:
        yield f"Can't use {directory} as a directory: {error.strerror}."
        return
    nearest = next(each for each in (directory, *directory.absolute().parents) if each.exists())
    if names == ["unfinished"]:
        yield f"{directory} has an export that is running, or was killed. Name another directory."
    elif names:
        yield f"{directory} is not empty. Name a new or an empty directory."
    elif not os.access(nearest, os.W_OK | os.X_OK):
        yield f"We do not have the permission to write to {nearest}."
