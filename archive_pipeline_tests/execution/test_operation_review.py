from datetime import UTC, datetime

import pytest

from archive_pipeline.execution.operation_review import review_schedule
from archive_pipeline.execution.operations_file import parse_operation

NEVER, SEASON, SOMETIMES = "never fires inside", "for a part of the year", "sometimes fires outside"


@pytest.mark.parametrize(
    ("cron", "zone", "window", "problem", "note"),
    [
        ("0 1 * * *", "Europe/Moscow", "01:00-05:00", "", ""),
        ("30 0 * * sun", "UTC", "23:00-05:00", "", ""),
        ("0 22 * * *", "UTC", "01:00-05:00 Europe/Moscow", "", ""),
        ("0 12 * * sun", "UTC", "00:00-24:00", "", ""),
        (None, "UTC", "01:00-05:00", "", ""),
        ("0 5 * * *", "UTC", "01:00-05:00", NEVER, ""),
        ("59 0 * * sun", "UTC", "01:00-05:00", NEVER, ""),
        ("0 3 * * sun", "UTC", "01:00-05:00 Europe/Moscow", NEVER, ""),
        ("0 0 29 2 *", "UTC", "01:00-05:00", NEVER, ""),
        ("0 1 * * *", "UTC", "02:30-05:00 Europe/Berlin", SEASON, ""),
        ("0 1 1 * *", "UTC", "01:00-02:30 Europe/Berlin", SEASON, ""),
        ("0 * * * *", "UTC", "01:00-05:00", "", SOMETIMES),
        ("0 0,2,13 * * sun", "UTC", "01:00-05:00", "", SOMETIMES),
        # The clocks skip this window on one night of the year.
        ("15 2 * * *", "Europe/Berlin", "02:00-02:45", "", SOMETIMES),
    ],
)
def test_a_cron_is_compared_with_its_window(cron, zone, window, problem, note):
    operation = parse_operation("a", {"cron": cron, "timezone": zone, "window": window})
    review = review_schedule(operation, datetime(2027, 1, 2, tzinfo=UTC))
    assert [problem in each for each in review.problems] == [True] * bool(problem)
    assert [note in each for each in review.notes] == [True] * bool(note)
