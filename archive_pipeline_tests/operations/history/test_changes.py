"""Which revision an edit replaced, and which values it changed."""

from random import Random
from uuid import UUID

from archive_pipeline.operations.history.changes import differences, replaced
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


def test_nested_values_are_compared_part_by_part():
    before = {"flag": 1, "gone": "x", "none": None, "tags": ["a"], "weight": {"amount": 2.0, "unit": "kg"}}
    after = {"flag": True, "empty": [], "tags": ["a", "b"], "weight": {"amount": 2.5, "unit": "kg"}}
    before["homes"], after["homes"] = [{"city": "Тверь", "floor": 1}], [{"city": "Клин", "floor": 1}, {}]
    assert differences(before, after) == [
        ("flag", 1, True),
        ("gone", "x", None),
        ("homes[1].city", "Тверь", "Клин"),
        ("homes[2]", None, {}),
        ("tags", ["a"], ["a", "b"]),
        ("weight.amount", 2.0, 2.5),
    ]
