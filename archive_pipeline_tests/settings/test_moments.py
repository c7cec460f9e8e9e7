import time
from datetime import UTC, datetime

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.settings.moments import parse_future_moment, parse_moment, spelled

# It is 15:00 on the host.
NOW = datetime(2026, 12, 30, 12, tzinfo=UTC)


@pytest.fixture(autouse=True)
def _host_in_moscow(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "MSK-3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("2027-01-03", "2027-01-03 00:00 UTC+03:00"),
        ("2027-01-03 UTC", "2027-01-03 00:00 UTC"),
        (" 2027-01-03  9:00 ", "2027-01-03 09:00 UTC+03:00"),
        ("2027-01-03T09:00:30Z", "2027-01-03 09:00:30 UTC"),
        ("2027-01-03T09:00:30.250000+05:30", "2027-01-03 09:00:30 UTC+05:30"),
        ("2027-01-03 09:00:00-0800", "2027-01-03 09:00 UTC-08:00"),
        ("2027-01-03 09:00+07", "2027-01-03 09:00 UTC+07:00"),
        ("31.12.2026 23:00", "2026-12-31 23:00 UTC+03:00"),
        ("31.12.2026, 24:00", "2027-01-01 00:00 UTC+03:00"),
        ("1.2.2027", "2027-02-01 00:00 UTC+03:00"),
        ("03.01.2027 09:00 asia/yekaterinburg", "2027-01-03 09:00 UTC+05:00"),
        ("23:00", "2026-12-30 23:00 UTC+03:00"),
        ("14:00", "2026-12-31 14:00 UTC+03:00"),
        ("16:00 мск", "2026-12-30 16:00 UTC+03:00"),
        ("16:00 МСК+2", "2026-12-31 16:00 UTC+05:00"),
        ("14:00 UTC", "2026-12-30 14:00 UTC"),
        # The clocks repeat the first of these readings, and skip the second.
        ("2027-10-31 02:30 Europe/Berlin", "2027-10-31 02:30 UTC+01:00"),
        ("2027-03-28 02:30 Europe/Berlin", "2027-03-28 03:30 UTC+02:00"),
    ],
)
def test_it_is_read_as_typed_and_shown_with_its_zone(typed, meant):
    moment = parse_future_moment(typed, NOW)
    assert spelled(moment) == meant
    assert parse_future_moment(meant, NOW) == moment.replace(microsecond=0)


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        *(
            (text, "not a date or a time")
            for text in ["", "tomorrow", "3", "25:00", "12:60", "31.02.2027", "01/02/2027"]
        ),
        ("09:00+99", "can't be an offset"),
        ("22:00-06:00", "the end of a range"),
        ("9999-12-31 24:00", "not a date or a time"),
        ("09:00 Europe/Moskow", "Did you mean Europe/Moscow"),
        ("2026-12-30", "2026-12-30 00:00 UTC.03:00 is in the past: .* it is 2026-12-30 15:00 UTC.03:00"),
        ("2026-12-30T12:00Z", "in the past"),
    ],
)
def test_anything_else_is_refused(typed, said):
    with pytest.raises(Refusal, match=said):
        parse_future_moment(typed, NOW)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("01.03.2026", "2026-03-01T00:00:00+03:00"),
        ("1.3.2026 г. 9:30", "2026-03-01T09:30:00+03:00"),
        ("2026/03/01", "2026-03-01T00:00:00+03:00"),
        ("2026-03-01 10:00:00.123+00", "2026-03-01T10:00:00.123000+00:00"),
        ("01.03.2012 Europe/Moscow", "2012-03-01T00:00:00+04:00"),
        ("01.03.2012 MSK", "2012-03-01T00:00:00+04:00"),
        ("01.03.2012 МСК+2", "2012-03-01T00:00:00+06:00"),
        ("26.10.2014 02:30 МСК+2", "2014-10-26T02:30:00+06:00"),
        ("01.03.2026 года 10:00 по МСК", "2026-03-01T10:00:00+03:00"),
        ("2026-03-01+05", "2026-03-01T00:00:00+05:00"),
        *(
            (f"2026-03-01{rest}", "2026-03-01T02:00:00-05:00")
            for rest in ["T02:00-05:00", " 02:00:00-05", " 02:00 -05:00", " 02:00-0500", " 02:00 UTC−5"]
        ),
        ("1900-01-01 UTC", "1900-01-01T00:00:00+00:00"),
        ("9999-12-31 23:59:59.999Z", "9999-12-31T23:59:59.999000+00:00"),
    ],
)
def test_a_date_may_be_in_the_past(typed, meant):
    assert parse_moment(typed).isoformat() == meant


@pytest.mark.parametrize("typed", ["", "09:00", "31.02.2026", "01.03.26", "0000-01-01", "March"])
def test_what_is_no_date_is_refused(typed):
    with pytest.raises(Refusal, match="is not a date"):
        parse_moment(typed)


@pytest.mark.parametrize(
    "rest",
    [
        " 10:00-18:00",
        " 09:00-11:00",
        " 9:00-11",
        " 09:00 – 11:00",
        " 09:00:00-11:00:00",
        "-15",
        " -10",
        " -2025",
    ],
)
def test_the_end_of_a_range_is_no_offset(rest):
    with pytest.raises(Refusal, match="looks like the end of a range"):
        parse_moment(f"2024-01-01{rest}")


def test_a_date_with_two_meanings_is_refused():
    with pytest.raises(Refusal, match="either the day or the month"):
        parse_moment("01/03/2026")
