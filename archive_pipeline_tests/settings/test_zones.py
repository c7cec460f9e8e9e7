from datetime import UTC, datetime

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.settings.cron import next_firing
from archive_pipeline.settings.zones import parse_zone, parse_zone_or_offset


@pytest.mark.parametrize(
    ("typed", "hours_ahead"),
    [
        *((text, 3) for text in ["MSK", "msk", "МСК", "Мск", "MCK", "europe/moscow", "Etc/GMT-3"]),
        *((text, 3) for text in ["UTC+3", "utc + 3", "GMT+03:00", "+03", "+0300", "(UTC+03:00)"]),
        *((text, -3) for text in ["UTC-3", "UTC−3", "GMT–3", "-03:00"]),
        *((text, 0) for text in ["Z", "UTC+0", "GMT-0"]),
        ("МСК+2", 5),
        ("MSK−1", 2),
        ("UTC+14", 14),
        ("UTC-12", -12),
    ],
)
def test_dagster_fires_at_noon_in_the_zone(typed, hours_ahead):
    fires = next_firing("0 12 * * *", parse_zone(typed).key, datetime(2027, 1, 1, tzinfo=UTC))
    assert fires.astimezone(UTC).hour == (12 - hours_ahead) % 24


def test_a_schedule_takes_only_whole_hours():
    with pytest.raises(Refusal, match="Dagster can't schedule"):
        parse_zone("UTC+5:30")


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        *(
            (text, "can't be an offset")
            for text in ["+25", "UTC+15", "-13", "+03:75", "+03:17", "+2025", "+030", "UTC+3.5"]
        ),
        *((text, "For Moscow's own time, write MSK") for text in ["MSK-3", "MSK+03:00", "МСК+10"]),
        *((text, "not a time zone") for text in ["", "3", "03:00", "UTC+", "UTC3", "PM"]),
    ],
)
def test_what_is_no_zone_is_refused(typed, cause):
    with pytest.raises(Refusal, match=cause):
        parse_zone_or_offset(typed)
