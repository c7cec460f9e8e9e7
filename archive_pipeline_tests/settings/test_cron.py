import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.settings.cron import parse_cron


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


@pytest.mark.parametrize(
    ("cron", "cause"),
    [
        ("0 0 1 * * ?", "five fields"),
        ("60 1 * * *", "minute"),
        ("*/0 1 * * *", "minute"),
        ("0 24 * * *", "hour"),
        ("0 22-2 * * *", "hour"),
        ("0 1 0 * *", "day of the month"),
        ("0 1 * 1, *", "valid month"),
        ("0 1 * * monday", "day of the week"),
        ("0 1 30 2 *", "never comes"),
        ("@dayly", "Did you mean @daily"),
    ],
)
def test_a_bad_expression_is_refused(cron, cause):
    with pytest.raises(Refusal, match=cause):
        parse_cron(cron)
