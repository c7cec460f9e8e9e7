"""The suite's own guarantees: which server it runs on, and that a fork behaves as the real command."""

import sys
from pathlib import Path

import pytest

from archive_pipeline.demo.programs import BIN_VARIABLE
from archive_pipeline_tests.support.commands import run_cli


@pytest.mark.slow
def test_a_server_of_another_version_fails_the_tests(server):
    with server.connect() as connection:
        major = connection.info.server_version // 10000
    test = f"{__file__}::{test_a_fork_answers_as_a_new_interpreter_does.__name__}"
    result = run_cli(
        *("-m", "pytest", "-p", "no:cacheprovider", f"--postgres={major + 1}", test),
        program=sys.executable,
        fork=False,
        env={BIN_VARIABLE: server.programs},
        cwd=Path(__file__).parents[2],
        expect=1,
    )
    assert f"is PostgreSQL {major}, not {major + 1}" in result.stdout


@pytest.mark.slow
def test_a_fork_answers_as_a_new_interpreter_does(store):
    store.configure()
    for arguments, status in ((["hold", "list", "--json"], 0), (["history", "--нет"], 2)):
        forked = store.cli(*arguments, expect=status)
        started = store.cli(*arguments, expect=status, fork=False)
        assert forked.output
        assert (forked.stdout, forked.stderr) == (started.stdout, started.stderr)
