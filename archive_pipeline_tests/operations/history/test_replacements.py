"""Which revision an edit replaced."""

from random import Random
from uuid import UUID

from archive_pipeline.operations.history.replacements import replaced
from archive_pipeline.operations.history.revisions import Entry, Storage
from archive_pipeline.vistory import Details

DAYS = [f"2026-03-0{day} 00:00:00+00" for day in range(1, 9)]


def test_a_revision_replaces_the_highest_approved_one_that_shares_a_date():
    random, place, id = Random(0), Storage(live=True, payloads=dict), UUID(int=0)
    for _ in range(300):
        entries = []
        for number in range(12):
            period = random.choice([None, "-infinity", *DAYS]), random.choice([None, "infinity", *DAYS])
            approval = random.choice(["APPROVED"] * 4 + ["PENDING", "DECLINED", None])
            entries.append(
                Entry(Details(id, number, id, 0, *period, *[None] * 3, approval, None, None, 0), place)
            )
        for number, (entry, bases) in enumerate(replaced(entries)):
            sharing = [
                lower
                for lower in entries[:number]
                if lower.details.approval in ("APPROVED", None)
                and max(lower.period[0], entry.period[0]) <= min(lower.period[1], entry.period[1])
            ]
            assert bases[:1] == sharing[-1:] and {*bases} <= {*sharing}
