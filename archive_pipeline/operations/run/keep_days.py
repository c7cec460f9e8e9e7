"""Counting the revisions that stay only because of `keep_days`, and the report's note about them."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.advice import Advice
from archive_pipeline.journal.executions import Status
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.reports.report import Report
from archive_pipeline.store.held import held, refresh_holds
from archive_pipeline.store.parts import Part
from archive_pipeline.store.store import LiveShard, Store
from archive_pipeline.timeline import Rule, Verdict


def kept_by_keep_days(
    store: Store, shard: LiveShard, part: Part, rule: Rule, verdicts: NDArray[np.uint8]
) -> dict[str, int]:
    """Returns, by etalon name, how many more of the part's revisions would leave with `keep_days` 0.

    The verdicts alone do not tell, because `keep`, a skip or a hold may keep a recent revision too.
    """
    etalon = part.revisions.etalon
    is_recent = (verdicts == Verdict.RECENT) | (verdicts == Verdict.HIDDEN_BY_RECENT)
    if not is_recent.any():
        return {}
    rows = np.flatnonzero(np.isin(etalon, etalon[is_recent]))
    would_leave = replace(rule, recent_since=None).verdicts(part.revisions.take(rows)) == Verdict.LEAVES
    # Under `keep`, another revision may leave in place of one that stays, so a row can count as -1.
    more = would_leave.astype(np.int64) - (verdicts[rows] == Verdict.LEAVES)
    rows, more = rows[more != 0], more[more != 0]
    if not len(rows):
        return {}
    more[_are_held(store, shard, part, rows)] = 0
    by_name = np.bincount(part.etalons.name[etalon[rows]], more)
    return {part.etalons.names[n]: int(by_name[n]) for n in np.flatnonzero(by_name > 0)}


def _are_held(store: Store, shard: LiveShard, part: Part, rows: NDArray[np.intp]) -> NDArray[np.bool_]:
    origins, origin_of_row = np.unique(part.revisions.origin[rows], return_inverse=True)
    origin_ids, etalon_ids = part.owners
    refresh_holds(store, shard)
    with store.database(shard).reading(BY_INDEX) as live:
        return held(store, live, shard, origin_ids[origins], etalon_ids[origins])[origin_of_row]


def keep_days_notes(report: Report) -> list[str]:
    """Says how many revisions stay only because of `keep_days`, and how to archive them."""
    kept = report.totals.kept_by_keep_days
    if not report.keep_days or not (kept or report.status is Status.COMPLETED):
        return []
    sentences = [f"{kept:,} revisions stay only because keep_days is {report.keep_days}."]
    if not report.examined_all:
        sentences.append(f"That counts only the etalons that this run examined. {Advice.DRY_RUN_COUNTS}")
    if kept:
        verb = "delete" if report.deletes_for_good else "archive"
        sentences.append(
            f"Later runs {verb} them as the days pass. To {verb} them now, {Advice.KEEP_NO_DAYS} "
            "The platform's reads of a past state in those days can then change."
        )
    return [" ".join(sentences)]
