from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from uuid import UUID

import pytest
from rich.console import Console

from archive_pipeline.cli.output import Output
from archive_pipeline.cli.table import fitted
from archive_pipeline.journal.waiting import Wait
from archive_pipeline_tests.support.commands import run_cli


@pytest.mark.parametrize("width", [60, 80, 120, 200])
def test_a_table_fits_with_every_number_and_id_whole(width):
    numbers = [f"{1_000_000_000 + n:,}" for n in range(7)]
    row = [str(UUID(int=1)), "a reason of several words that may wrap", "12.3 GB", *numbers]
    console = Console(width=width)
    with console.capture() as capture:
        console.print(*fitted(["etalon", "why", ">size", *(f">keep {n}" for n in range(7))], [row], width))
    shown = capture.get()
    assert max(map(len, shown.splitlines())) <= width
    assert [cell for cell in [row[0], *row[1].split(), *row[2:]] if cell not in shown] == []
    assert shown.count(row[0]) == shown.count("etalon")


def test_users_text_sends_the_terminal_no_command(capsys):
    output, text = Output(as_json=False), "[red]x\x1b[2J\x9b"
    output.say(text)
    output.complain(text)
    output.table(text, ["name"], [[text]])
    shown = "".join(capsys.readouterr())
    assert shown.count("[red]x [2J") == 4 and "\x1b" not in shown and "\x9b" not in shown


def test_a_locale_that_lacks_a_character_still_gets_the_message_and_utf8_json(tmp_path):
    shown = run_cli("init", "каталог–1", cwd=tmp_path, env={"PYTHONIOENCODING": "ascii"}, expect=0)
    assert "??1/backend.properties" in shown.stdout
    shown = run_cli("init", "каталог–1", "--json", cwd=tmp_path, env={"PYTHONIOENCODING": "koi8-r"})
    assert shown.json["directory"] == str(tmp_path / "каталог–1")


def test_the_progress_bar_says_why_it_waits_and_is_erased_before_a_plan_is_shown(monkeypatch):
    terminal = StringIO()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("FORCE_COLOR", "1")
    with (
        redirect_stdout(terminal),
        redirect_stderr(terminal),
        Output(False).progress("Compacting") as observer,
    ):
        observer.waiting(Wait.PAUSE, "all operations are paused")
        observer.announce("The plan.")
    assert "waiting: pause" in terminal.getvalue()
    assert terminal.getvalue().partition("The plan.")[0].endswith("\x1b[2K")
