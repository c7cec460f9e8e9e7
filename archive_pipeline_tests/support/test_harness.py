"""The suite's own guarantees: which server it runs on, and that a fork behaves as the real command."""

import os
import sys
from pathlib import Path

import pytest

from archive_pipeline.demo.programs import BIN_VARIABLE
from archive_pipeline_tests.support import cores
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


def test_workers_get_a_core_only_if_each_core_gets_as_many_and_at_least_two():
    assert [cores.core_of(f"gw{n}", 4, [2, 5]) for n in range(4)] == [2, 5, 2, 5]
    for workers, available in [(0, [0, 1]), (2, [0, 1]), (5, [0, 1]), (4, [0, 1, 2, 3]), (4, [0]), (4, [])]:
        assert cores.core_of("gw0", workers, available) is None


@pytest.mark.skipif(not cores.ALL, reason="only Linux lets a process choose its cores")
def test_a_running_server_follows_to_one_core_and_back(server, cleanup):
    cleanup.callback(cores.run_on, os.sched_getaffinity(0))
    for chosen in (cores.ALL[:1], cores.ALL):
        cores.run_on(chosen)
        with server.connect() as connection:
            assert os.sched_getaffinity(connection.info.backend_pid) == set(chosen)


@pytest.mark.slow
def test_a_fork_answers_as_a_new_interpreter_does(store):
    store.configure()
    for arguments, status in ((["hold", "list", "--json"], 0), (["history", "--нет"], 2)):
        forked = store.cli(*arguments, expect=status)
        started = store.cli(*arguments, expect=status, fork=False)
        assert forked.output
        assert (forked.stdout, forked.stderr) == (started.stdout, started.stderr)
