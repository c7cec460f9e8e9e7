import subprocess
import sys
from datetime import UTC, datetime
from itertools import islice

import pytest
from dagster import ScheduleDefinition

# The daemon takes a schedule's ticks from this function, which has no public counterpart.
from dagster._utils.schedules import schedule_execution_time_iterator

from archive_pipeline.errors import Refusal
from archive_pipeline.settings.cron import parse_cron

SUNDAY = datetime(2027, 1, 3, tzinfo=UTC)


def assert_first_ticks(cron, form, expected):
    schedule = ScheduleDefinition(name="nightly", job_name="archive", cron_schedule=cron)
    ticks = schedule_execution_time_iterator(SUNDAY.timestamp(), schedule.cron_schedule, "UTC")
    assert [tick.strftime(form) for tick in islice(ticks, len(expected.split()))] == expected.split()


@pytest.mark.parametrize(
    "cron",
    [
        "0 1 * * *",
        "*/15 0-6/2 1,15 jan-mar mon-fri",
        "00 01 l * ?",
        "0 1 * * sat#1",
        "0 0 29 2 sat-sun",
        "@daily",
    ],
)
def test_a_valid_expression_is_tidied(cron):
    assert parse_cron(f" {cron.upper().replace(' ', '  ')} ") == cron


@pytest.mark.filterwarnings("ignore:Found a cron schedule with an interval greater")
@pytest.mark.parametrize(
    ("cron", "form", "ticks"),
    [
        ("0 22-2 * * *", "%H", "00 01 02 22 23 00"),
        ("0 22-2/2 * * *", "%H", "00 02 22 00"),
        ("0 22/2 * * *", "%H", "22 22"),
        ("0 */24 * * *", "%d:%H", "03:00 04:00"),
        ("0 0-0/24 * * *", "%d:%H", "03:00 04:00"),
        ("5/15 1 * * *", "%M", "05 20 35 50 05"),
        ("0 1 30-2 * *", "%d", "30 31 01 02"),
        ("0 1 L * ?", "%d", "31 28 31 30"),
        ("0 1 30-L * *", "%d%b", "30Jan 31Jan 30Mar"),
        ("0 1 31 4,5 *", "%d%b", "31May 31May"),
        ("0 1 29 2 *", "%Y", "2028 2032"),
        ("0 1 1 NOV-FEB *", "%b", "Feb Nov Dec Jan"),
        ("0 1 * * 1", "%a", "Mon Mon"),
        ("0 1 * * 7", "%a", "Sun Sun"),
        ("0 1 * * 0-7", "%a", "Sun Mon Tue Wed Thu Fri Sat"),
        ("0 1 * * 1-7/2", "%a", "Sun Mon Wed Fri Sun"),
        ("0 1 * * 2-7/2", "%a", "Tue Thu Sat Tue"),
        ("0 1 * * 1/2", "%a", "Mon Wed Fri Mon"),
        ("0 1 ? * SUN", "%a", "Sun Sun"),
        ("0 1 ? * FRI-MON", "%a", "Sun Mon Fri Sat Sun"),
        ("0 1 ? * MON-FRI/2", "%a", "Mon Wed Fri Mon"),
        ("0 1 ? * SAT#1", "%d%b", "06Feb 06Mar"),
        ("0 1 ? * */2", "%a", "Sun Tue Thu Sat Sun"),
        ("0 1 ? * 0,6", "%a", "Sun Sat Sun"),
        ("0 1 ? * 1-7", "%a", "Sun Mon Tue Wed Thu Fri Sat"),
        ("@hourly", "%H:%M", "00:00 01:00"),
        ("@daily", "%d:%H", "03:00 04:00"),
        ("@midnight", "%d:%H", "03:00 04:00"),
        ("@weekly", "%a%d", "Sun03 Sun10"),
        ("@monthly", "%d%b", "01Feb 01Mar"),
        ("@yearly", "%F", "2028-01-01 2029-01-01"),
        ("@annually", "%F", "2028-01-01 2029-01-01"),
    ],
)
def test_an_accepted_expression_fires_when_it_says(cron, form, ticks):
    assert_first_ticks(parse_cron(cron), form, ticks)


@pytest.mark.filterwarnings("ignore:Found a cron schedule with an interval greater")
@pytest.mark.parametrize(
    ("cron", "form", "wrong_ticks", "cause"),
    [
        ("0 2-2 * * *", "%H", "00 01 02 03", "'2-2' is not a valid hour"),
        ("0 23/2 * * *", "%H", "00 02 04", "'23/2' is not a valid hour"),
        ("0 22-4/3 * * *", "%H", "02 22 02", "valid hour"),
        ("*/90 * * * *", "%H:%M", "00:00 01:00", "valid minute"),
        ("0 1 15,31/2 * *", "%d", "03 05 07", "day of the month"),
        ("0 1 1 dec/2 *", "%b", "Mar May", "valid month"),
        ("0 1 * * sat/2", "%a", "Sun Tue Thu", "day of the week"),
        ("0 1 * * mon-1", "%a", "Sun Mon Tue", "day of the week"),
        ("0 1 * * sun-sun", "%a", "Sun Mon Tue", "day of the week"),
        ("0 2 ? * 1", "%a", "Mon", "SUN or MON"),
        ("0 2 ? * 2-6", "%a", "Tue Wed Thu Fri Sat", "SUN or MON"),
        ("0 2 ? * sun,6", "%a", "Sun Sat", "SUN or MON"),
        ("0 2 ? * 6#1", "%a", "Sat", "SUN or MON"),
    ],
)
def test_an_expression_that_dagster_would_fire_at_the_wrong_time_is_refused(cron, form, wrong_ticks, cause):
    assert_first_ticks(cron, form, wrong_ticks)
    with pytest.raises(Refusal, match=cause):
        parse_cron(cron)


@pytest.mark.parametrize(
    ("cron", "cause"),
    [
        ("0 0 1 * * ?", "five fields"),
        ("0 0 1 * * ? 2027", "five fields"),
        ("60 1 * * *", "minute"),
        ("*/0 1 * * *", "minute"),
        ("r 1 * * *", "minute"),
        ("0 24 * * *", "hour"),
        ("0 1 0 * *", "day of the month"),
        ("0 1 15W * ?", "day of the month"),
        ("0 1 * 1, *", "valid month"),
        ("0 1 * * monday", "day of the week"),
        ("0 1 30 2 *", "never comes"),
        ("0 1 31 4 *", "never comes"),
        ("0 1 15 * sat#1", "never comes"),
        ("@dayly", "Did you mean @daily"),
    ],
)
def test_a_bad_expression_is_refused(cron, cause):
    with pytest.raises(Refusal, match=cause):
        parse_cron(cron)


def test_a_file_with_no_cron_is_read_without_dagster(tmp_path):
    (tmp_path / "operations.yaml").write_text("operations:\n  nightly: {timezone: UTC}")
    script = """
import pathlib, sys
from archive_pipeline.execution.operations_file import load_operations
assert load_operations(pathlib.Path(sys.argv[1])) and "dagster" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "backend.properties"], check=True)
