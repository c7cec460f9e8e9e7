"""A slow, literal model of the platform's reads and of docs/rule.md. It shares nothing with the analyzer.

Every function takes the revisions of any number of etalons, and returns what can be compared with `==`.
"""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import groupby
from math import inf
from typing import Any

MILLISECOND = 1000
EARLIEST_FINITE_DATE = -(10**21)


@dataclass(frozen=True)
class Revision:
    """A vistory row.

    A date is given as an aware datetime, or as microseconds since 1970 in any numeric type, infinities
    included: `extract(epoch FROM valid_to) * 1000000` serves. A null bound is None.
    """

    etalon: Any
    origin: Any
    revision: int
    valid_from: Any
    valid_to: Any
    create_date: Any
    status: str = "ACTIVE"
    approval: str = "APPROVED"
    created_by: str = "author"
    # Of its origin.
    enrichment: bool = False

    def __post_init__(self):
        for name, null in (("valid_from", -inf), ("valid_to", inf), ("create_date", None)):
            value = getattr(self, name)
            object.__setattr__(self, name, null if value is None else microseconds(value))

    @property
    def key(self):
        return self.origin, self.revision

    @property
    def period(self):
        return self.valid_from, self.valid_to

    def holds(self, date):
        return self.valid_from <= date <= self.valid_to

    def within(self, other):
        return other.valid_from <= self.valid_from and self.valid_to <= other.valid_to


def microseconds(date):
    if isinstance(date, datetime):
        return (date - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)
    return float(date) if abs(date) == inf else int(date)


def millisecond_of(date):
    return date if abs(date) == inf else date // MILLISECOND


def grouped(revisions, attribute):
    groups = defaultdict(list)
    for row in revisions:
        groups[getattr(row, attribute)].append(row)
    return groups


def higher(row, rows):
    return [other for other in rows if other.origin == row.origin and other.revision > row.revision]


# The platform's reads


def reads(revisions):
    """The answers to all four reads, on every date, for an approver, each draft's author and anyone else."""
    answers = {}
    for origin, rows in grouped(revisions, "origin").items():
        for reader, visible in views(rows).items():
            answers["as of", origin, reader] = on_every_date(as_of, visible)
            answers["timeline", origin, reader] = on_every_date(latest_created, timeline_rows(visible))
        answers["next revision", origin] = max(row.revision for row in rows) + 1
    for etalon, rows in grouped(revisions, "etalon").items():
        approved = [row.create_date for row in rows if row.approval == "APPROVED"]
        answers["last update", etalon] = max(approved, default=None)
        for reader, visible in views(rows).items():
            answers["swept timeline", etalon, reader] = sweep(timeline_rows(visible))
            answers["enriched timeline", etalon, reader] = enrichments_shown(timeline_rows(visible))
    return answers


def views(rows):
    counted = [row for row in rows if row.approval != "DECLINED"]
    public = [row for row in counted if row.approval != "PENDING"]
    drafts = grouped([row for row in counted if row.approval == "PENDING"], "created_by")
    return {"approver": counted, "anyone": public} | {("author", by): public + drafts[by] for by in drafts}


def as_of(rows, date):
    return max((row.revision for row in rows if row.holds(date)), default=None)


def timeline_rows(rows):
    """The timeline's first step: the rows that the platform's SQL picks."""
    rows = [row for row in rows if row.status != "MERGED"]
    return [row for row in rows if not any(row.within(top) for top in higher(row, rows))]


def sweep(picked):
    """The timeline's second step, over a whole etalon: each millisecond from which other revisions win.

    We know when the platform's sweep goes wrong, but not what it then answers. So the answer here is then the
    picked rows themselves, and losing any of them counts as a change.
    """
    starting, ending = defaultdict(set), defaultdict(set)
    for row in picked:
        starting[millisecond_of(row.valid_from)].add(row)
        ending[millisecond_of(row.valid_to)].add(row)

    open_rows, winners_from = set(), {-inf: None}
    for key in sorted(starting.keys() | ending.keys()):
        if (starting[key] and ending[key]) or not ending[key] <= open_rows:
            return frozenset(picked)
        open_rows = (open_rows | starting[key]) - ending[key]
        winners_from[key + 1 if ending[key] else key] = {
            origin: max((row.create_date, row.revision) for row in rows)
            for origin, rows in grouped(open_rows, "origin").items()
        } or None
    return [next(steps) for _, steps in groupby(winners_from.items(), key=lambda step: step[1])]


def enrichments_shown(picked):
    """The picked rows of enrichments, or None. The sweep ignores their bounds, and can show any of them."""
    return frozenset(row for row in picked if row.enrichment) or None


def latest_created(rows, date):
    return max(((row.create_date, row.revision) for row in rows if row.holds(date)), default=None)


def on_every_date(read, rows):
    """A read as a step function of whole milliseconds: each date on which its answer changes, and to what."""
    dates = {-inf, EARLIEST_FINITE_DATE, inf}
    for bound in {bound for row in rows for bound in row.period} - {-inf, inf}:
        dates |= {next_millisecond(bound) - MILLISECOND, next_millisecond(bound)}
    steps = []
    for date in sorted(dates):
        answer = read(rows, date)
        if not steps or steps[-1][1] != answer:
            steps.append((date, answer))
    return steps


# The rule


def leaving(
    revisions,
    keep_single_period=1,
    keep_multi_period=1,
    skip_single_period=False,
    skip_multi_period=False,
    recent_since=None,
):
    """The set of revisions that leave. `recent_since` is a date, given like those of a `Revision`."""
    result = set()
    for rows in grouped(revisions, "etalon").values():
        several = multi_period(rows)
        if skip_multi_period if several else skip_single_period:
            continue
        keep = keep_multi_period if several else keep_single_period
        queue = sorted(obsolete(rows, recent_since), key=lambda r: (r.create_date, r.revision, r.origin))
        result.update(queue[: max(0, len(rows) - keep)])
    return result


def obsolete(revisions, recent_since=None):
    """The obsolete ones among the revisions of one etalon."""
    result = set()
    is_tangled = tangled(revisions)
    for rows in grouped(revisions, "origin").values():
        hidden_in_order = enclosed if is_tangled or rows[0].enrichment else covered
        old = [row for row in rows if recent_since is None or row.create_date < microseconds(recent_since)]
        hidden = hidden_in_order if in_order(rows) else has_twin
        for row in old:
            if higher(row, rows) and (row.approval == "DECLINED" or (settled(row) and hidden(row, old))):
                result.add(row)
    return result


def needed(live, archived):
    """The set of archived revisions that the live ones can't do without."""
    result = set()
    for row in archived:
        if any(other.key == row.key for other in live):
            continue
        readable = row.approval != "DECLINED" and row.valid_from <= row.valid_to
        hidden = enclosed if row.enrichment else covered
        if not higher(row, live) or (readable and not hidden(row, live)):
            result.add(row)
    return result


def multi_period(rows):
    """Whether the etalon with these rows is multi-period."""
    return len({row.period for row in rows if settled(row) and not covered(row, rows)}) > 1


def settled(row):
    return (
        row.approval == "APPROVED" and row.status in ("ACTIVE", "INACTIVE") and row.valid_from <= row.valid_to
    )


def in_order(rows):
    counted = sorted((row for row in rows if row.approval != "DECLINED"), key=lambda row: row.revision)
    dates = [row.create_date for row in counted]
    return dates == sorted(dates)


def tangled(rows):
    """Whether the etalon with these rows is tangled."""
    counted = [row for row in rows if row.approval != "DECLINED"]
    starts = {millisecond_of(row.valid_from) for row in counted}
    return any(millisecond_of(row.valid_to) in starts or row.valid_from > row.valid_to for row in counted)


def enclosed(row, rows):
    return any(settled(top) and row.within(top) for top in higher(row, rows))


def has_twin(row, rows):
    return any(
        settled(top) and top.period == row.period and top.create_date >= row.create_date
        for top in higher(row, rows)
    )


def covered(row, rows):
    """Walk from the row's start over the higher settled periods, to a gap or past the row's end."""
    tops = [top for top in higher(row, rows) if settled(top)]
    reached = row.valid_from
    while ends := [top.valid_to for top in tops if top.holds(reached) or in_last_millisecond(top, reached)]:
        if max(ends) == inf:
            return True
        reached = next_millisecond(max(ends))
        if reached > row.valid_to:
            return True
    return False


def in_last_millisecond(row, date):
    return row.valid_to < date < next_millisecond(row.valid_to)


def next_millisecond(date):
    if abs(date) == inf:
        return max(date, EARLIEST_FINITE_DATE)
    return (date // MILLISECOND + 1) * MILLISECOND
