"""The alert rules that `init` writes."""

import subprocess
from importlib.resources import files
from pathlib import Path

import pytest

ALERTS = files("archive_pipeline.cli.commands") / "templates/alerts.yaml"
CASES = Path(__file__).with_name("alert_cases.yaml")


@pytest.mark.system_programs
@pytest.mark.parametrize(
    "arguments", [["check", "rules", "--lint-fatal", ALERTS], ["test", "rules", CASES]], ids=["lint", "cases"]
)
def test_promtool_accepts_the_rules(arguments):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
