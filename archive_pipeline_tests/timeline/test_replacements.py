"""Which revision an edit replaced."""

from random import Random

from archive_pipeline.timeline.replacements import Replacements


def test_a_revision_replaces_those_that_answered_on_its_dates():
    random = Random(0)
    for _ in range(300):
        replacements, answers = Replacements(), {}
        for number in range(12):
            start, end = random.randrange(10), random.randrange(10)
            approval = random.choice(["APPROVED"] * 4 + ["PENDING", "DECLINED", None])
            dates = range(start, end + 1)
            expected = sorted({answers[date] for date in dates if date in answers}, reverse=True)
            for _copy in range(random.choice((1, 1, 2))):
                assert replacements.add(number, number, start, end, approval) == expected
            if approval in ("APPROVED", None):
                answers |= dict.fromkeys(dates, number)
