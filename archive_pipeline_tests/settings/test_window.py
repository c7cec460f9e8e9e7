import time
from datetime import datetime, timedelta

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.settings.window import Window

# In UTC. Berlin's clocks skip 02:00-03:00 on 2025-03-30 and repeat it on 2025-10-26, both at 01:00 UTC.
BERLIN = [
    ("01:00-05:00", "01-09 23:59:59", None),
    ("01:00-05:00", "01-10 00:00", "01-10 04:00"),
    ("1:00 – 5:00", "01-10 03:59:59", "01-10 04:00"),
    ("01:00-05:00", "01-10 04:00", None),
    ("22:00-02:00", "01-10 22:00", "01-11 01:00"),
    ("22:00-02:00", "01-11 00:30", "01-11 01:00"),
    ("22:00-02:00", "01-11 12:00", None),
    ("22:00-24:00", "01-10 22:00", "01-10 23:00"),
    ("22:00-00:00", "01-10 22:00", "01-10 23:00"),
    ("24:00-01:00", "01-10 23:00", "01-11 00:00"),
    ("00:00-24:00", "01-10 12:00", "01-10 23:00"),
    ("12:00:10-12:00:15", "01-10 11:00:12", "01-10 11:00:15"),
    ("01:00-05:00", "03-30 00:30", "03-30 03:00"),
    ("01:00-02:30", "03-30 00:30", "03-30 01:00"),
    ("02:30-05:00", "03-30 00:59", None),
    ("02:30-05:00", "03-30 01:00", "03-30 03:00"),
    ("02:10-02:50", "03-30 01:00", None),
    ("01:00-05:00", "10-25 23:30", "10-26 04:00"),
    ("01:00-02:30", "10-26 00:15", "10-26 00:30"),
    ("01:00-02:30", "10-26 01:15", None),
    ("02:30-05:00", "10-26 01:15", "10-26 04:00"),
]


def utc(text):
    return text and datetime.fromisoformat(f"2025-{text}+00:00")


@pytest.fixture
def machine_in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(("hours", "now", "closes"), BERLIN)
def test_closing_time_in_a_named_zone(hours, now, closes):
    assert Window.parse(f"{hours} Europe/Berlin").closes_at(utc(now)) == utc(closes)


@pytest.mark.parametrize(("hours", "now", "closes"), BERLIN)
def test_closing_time_on_the_machines_clock(machine_in_berlin, hours, now, closes):
    assert Window.parse(hours).closes_at(utc(now)) == utc(closes)


@pytest.mark.parametrize(
    ("zone", "closes"),
    [
        *((zone, "02:00") for zone in [" MSK", "мск", "\xa0(МСК)", " UTC +3", "+03", " GMT+03:00"]),
        (" МСК+2", "00:00"),
        (" UTC+2:30", "02:30"),
        (" -03", "08:00"),
    ],
)
def test_closing_time_at_an_offset(zone, closes):
    window, end = Window.parse(f"01:00-05:00{zone}"), utc(f"01-10 {closes}")
    assert (window.closes_at(end - timedelta(hours=4)), window.closes_at(end)) == (end, None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1-5", "not a window"),
        ("01:00-24:01", "not a time of day"),
        ("01:60-05:00", "not a time of day"),
        ("01:00-1:00", "ends when it starts"),
        ("01:00-05:00 Moscow", "such as Europe/Moscow"),
        ("01:00-05:00-07:00", "not a window"),
        ("01:00-05:00 06:00-07:00", "not a window"),
        ("01:00-05:00 +25", "can't be an offset"),
        ("01:00-05:00 Europe", "time zone"),
        ("01:00-05:00 ../UTC", "time zone"),
        ("01:00-05:00 U\0TC", "time zone"),
    ],
)
def test_a_bad_window_is_refused(text, cause):
    with pytest.raises(Refusal, match=cause):
        Window.parse(text)
