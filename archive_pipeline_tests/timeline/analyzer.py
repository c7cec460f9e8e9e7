"""The analyzer, called with the model's rows."""

from math import inf

import numpy as np

from archive_pipeline.timeline import Revisions, Rule, State, Verdict, analyse, needed

INT64 = np.iinfo(np.int64)
KEEP_ONE = Rule(keep_single_period=1, keep_multi_period=1)


def verdicts(rows, policy=KEEP_ONE, recent_since=None):
    return [Verdict(verdict) for verdict in analyse(as_arrays(rows), recent_since).verdicts(policy)]


def leaving(rows, policy=KEEP_ONE, recent_since=None):
    judged = zip(rows, verdicts(rows, policy, recent_since), strict=True)
    return {row for row, verdict in judged if verdict is Verdict.LEAVES}


def needed_of(live, archived):
    # Archived rows come first, so that a copy doesn't find its live original just by following it.
    rows = [*archived, *live]
    flags = needed(as_arrays(rows), np.arange(len(rows)) < len(archived))
    assert not flags[len(archived) :].any()
    return {row for row, flag in zip(rows, flags, strict=True) if flag}


def as_arrays(rows):
    def column(name):
        limits = {-inf: INT64.min, inf: INT64.max}
        return np.array([limits.get(getattr(row, name), getattr(row, name)) for row in rows], dtype=np.int64)

    names = ("etalon", "origin", "revision", "valid_from", "valid_to", "create_date")
    states = np.array([state(row) for row in rows], dtype=np.uint8)
    return Revisions(*map(column, names), states, column("enrichment").astype(np.bool_))


def state(row):
    if row.approval in ("DECLINED", "PENDING"):
        return State[row.approval]
    if row.status == "MERGED":
        return State.MERGED
    return State.APPROVED if row.approval and row.status else State.UNKNOWN
