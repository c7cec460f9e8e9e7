"""Seeded random etalons, crowded into a few milliseconds so that the rule's edges are met all the time."""

from dataclasses import replace
from math import inf

from archive_pipeline.timeline import Rule
from archive_pipeline_tests.timeline.model import Revision

# Around the epoch, before it, in the year 9999, and at each end of int64.
CENTRES = (0, 0, -(10**15), 252_455_615_999_000_000, -9_223_372_036_854_770_000, 9_223_372_036_854_770_000)
MICROSECONDS = (0, 0, 0, 0, 0, 1, 500, 999)
STATES = (
    *[("ACTIVE", "APPROVED")] * 18,
    *[("INACTIVE", "APPROVED")] * 4,
    *[("ACTIVE", "PENDING"), ("ACTIVE", "DECLINED")] * 2,
    ("INACTIVE", "PENDING"),
    ("MERGED", "APPROVED"),
    ("MERGED", "DECLINED"),
    ("", "APPROVED"),
    ("ACTIVE", ""),
)


def random_block(random, etalons=12):
    """Rows of several etalons, shuffled. Labels are either small or spread over all of int64."""
    spread = random.choice((1, 2**56))
    etalon_labels = [label * spread for label in random.sample(range(-127, 128), etalons)]
    origin_labels = [label * spread for label in random.sample(range(-127, 128), 3 * etalons)]
    rows = []
    for etalon in etalon_labels:
        centre = random.choice(CENTRES)
        periods = random_periods(random, centre)
        for _ in range(random.choice((1, 1, 2, 3))):
            origin = origin_labels.pop()
            is_enrichment = origin % 3 == 0
            rows += (
                replace(row, enrichment=is_enrichment)
                for row in random_origin(random, etalon, origin, periods)
            )
    random.shuffle(rows)
    return rows


def tangled_by_its_first_revision(random):
    """One etalon, which is no longer tangled if that revision leaves."""
    instant = random.randint(-4, 3) * 1000
    periods = [(instant, instant), *(tidy_period(random, 0) for _ in range(7))]
    return [Revision(0, 0, number, *period, number) for number, period in enumerate(periods)]


def random_origin(random, etalon, origin, periods):
    revision = random.choice((0, 0, 0, -(2**31), 2**31 - 50))
    steps = random.choice(((0, 1, 1, 2), (0, 1, 1, 2), (-3, 0, 1, 2)))
    clock = random.randint(-6, 0)
    for _ in range(random.randint(1, 12)):
        revision += random.choice((1, 1, 1, 3))
        clock += random.choice(steps)
        status, approval = random.choice(STATES)
        created = clock
        if random.random() < (0.5 if approval == "DECLINED" else 0.02):
            created = random.choice((clock - 4, clock + 4, -inf, inf))
        author = random.choice(("first", "second"))
        yield Revision(etalon, origin, revision, *random.choice(periods), created, status, approval, author)


def random_periods(random, centre):
    """So few milliseconds would tangle nearly every etalon, so most get one wild period or none."""
    count = random.choice((1, 2, 4, 12, 12, 12))
    wild = random.choice((0, 0, 1, count, count))
    return [(wild_period if n < wild else tidy_period)(random, centre) for n in range(count)]


def tidy_period(random, centre):
    """It starts on an even millisecond and ends on a later, odd one."""
    first = random.randrange(-4, 4, 2)
    last = min(first + random.choice((1, 1, 3, 5)), 3)
    start, end = (centre + bound * 1000 + random.choice(MICROSECONDS) for bound in (first, last))
    return None if random.random() < 0.12 else start, None if random.random() < 0.12 else end


def wild_period(random, centre):
    def bound():
        if random.random() < 0.03:
            return random.choice((-inf, inf))
        return centre + random.randint(-4, 4) * 1000 + random.choice(MICROSECONDS)

    start, end = sorted((bound(), bound()), reverse=random.random() < 0.06)
    return None if random.random() < 0.12 else start, None if random.random() < 0.12 else end


def random_policy(random):
    keeps = (0, 1, 1, 2, 3, 5, 8, 13)
    return Rule(random.choice(keeps), random.choice(keeps), random.random() < 0.15, random.random() < 0.15)


def random_recent_since(random):
    return random.choice((None, random.randint(-4, 8)))
