"""A command whose terminal, pipe or log is lost never looks like a success."""

import json
import os
import pty
import signal
import subprocess
from contextlib import suppress

import pytest
from dagster import DagsterInstance, DagsterRunStatus

from archive_pipeline.errors import OUTPUT_LOST
from archive_pipeline_tests.support.commands import SCRIPT, clean_environment
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.waiting import wait_until

RUN = ("run", "--keep-single-period", "1", "--keep-multi-period", "1")
SLOW_RUN = (*RUN, "--max-revisions-per-second", "20")
BRIEF_RUN = (*RUN, "--max-revisions-per-second", "200")
STATUS_AFTER = {"pipe": 141, "full": 1, "closed": 1}


@pytest.fixture
def start(store, cleanup):
    """`start("run", stdout="full")`. A stream is a fault's name, a descriptor, or by default captured."""
    store.configure()

    def start(*arguments, before=(), env=None, **streams):
        opened, closing = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}, ""
        for name, fault in streams.items():
            if fault == "pipe":
                reader, opened[name] = os.pipe()
                os.close(reader)
                cleanup.callback(os.close, opened[name])
            elif fault == "full":
                opened[name] = cleanup.enter_context(open("/dev/full", "wb"))  # noqa: PTH123, SIM115
            elif fault == "closed":
                closing += " >&-" if name == "stdout" else " 2>&-"
            else:
                opened[name] = fault
        command = [*before, "sh", "-c", f'exec "$@"{closing}', "sh", SCRIPT, *map(str, arguments)]
        options = {"stdin": subprocess.DEVNULL, "cwd": store.directory, "text": True} | opened
        process = cleanup.enter_context(subprocess.Popen(command, env=clean_environment(env), **options))
        cleanup.callback(process.kill)
        return process

    return start


def assert_stopped_by_the_loss(store):
    (execution,) = journal(store)
    assert (execution["status"], execution["exit_message"]) == ("STOPPED", OUTPUT_LOST)
    assert execution["moved"] == len(store.archived_rows())


@pytest.mark.slow
@pytest.mark.parametrize("fault", STATUS_AFTER)
def test_a_run_that_loses_its_log_stops_and_says_why(store, start, fault, tmp_path):
    original = store.snapshot()
    (tmp_path / "dagster.yaml").touch()
    process = start(*SLOW_RUN, "--json", stderr=fault, env={"DAGSTER_HOME": tmp_path})
    report = json.loads(process.communicate()[0])
    assert (process.returncode, report["status"]) == (STATUS_AFTER[fault], "STOPPED")
    assert_stopped_by_the_loss(store)
    store.assert_conserved(original)
    with DagsterInstance.local_temp(str(tmp_path)) as instance:
        assert instance.get_runs()[0].status is DagsterRunStatus.CANCELED


@pytest.mark.slow
def test_a_loss_that_only_dagsters_logging_meets_counts_too(store, start, tmp_path):
    """Dagster warns of a DAGSTER_HOME that has no dagster.yaml."""
    process = start(*RUN, "--json", stderr="pipe", env={"DAGSTER_HOME": tmp_path})
    assert json.loads(process.communicate()[0]) == {"status": "STOPPED", "message": OUTPUT_LOST}
    assert process.returncode == 141
    assert not store.archived_rows()


@pytest.mark.slow
@pytest.mark.parametrize("controlling", [True, False])
def test_a_run_whose_terminal_vanishes_is_no_success(store, start, controlling):
    """Only a controlling terminal sends SIGHUP. The loss of another shows when the report is written."""
    window, terminal = pty.openpty()
    os.set_blocking(window, False)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    # Our polling would else make it say that it slows down, and meet the loss there.
    process = start(
        *(SLOW_RUN if controlling else BRIEF_RUN),
        "--full-speed",
        before=["setsid", "--ctty"] * controlling,
        env={"TERM": "xterm"},
        **streams,
    )
    os.close(terminal)

    def has_begun():
        with suppress(BlockingIOError):
            os.read(window, 65536)
        return store.archived_rows()

    wait_until(has_begun)
    os.close(window)
    ending = (129, "STOPPED", OUTPUT_LOST) if controlling else (1, "COMPLETED", "")
    assert (process.wait(), journal(store)[0]["status"], journal(store)[0]["exit_message"]) == ending


@pytest.mark.slow
def test_under_nohup_a_hangup_changes_nothing(store, start):
    process = start(*BRIEF_RUN, before=["nohup"])
    wait_until(store.archived_rows)
    process.send_signal(signal.SIGHUP)
    assert "COMPLETED" in process.communicate()[0]
    assert process.returncode == 0


@pytest.mark.parametrize(("fault", "flags"), [("pipe", []), ("full", []), ("full", ["--json"])])
@pytest.mark.slow
def test_a_receipt_that_cant_be_shown_goes_to_stderr(store, start, fault, flags):
    etalon = store.add_etalon(3)
    archive(store)
    store.wipe(etalon)
    process = start("purge", "--yes", "--etalon", etalon.id, *flags, stdout=fault)
    said = process.communicate()[1]
    assert process.returncode == STATUS_AFTER[fault]
    assert said.count("2 archived revisions were erased permanently") == 1
    assert ("No space left on device" in said) == (fault == "full")
    assert (journal(store)[-1]["status"], journal(store)[-1]["moved"]) == ("COMPLETED", 2)


def test_with_stdout_closed_nothing_is_begun(store, start):
    process = start(*RUN, stdout="closed")
    assert "standard output: It is closed" in process.communicate()[1]
    assert process.returncode == 2
    assert not store.archived_rows()


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_reader_that_has_had_enough_gets_no_complaint(store, start, flags):
    etalon = store.add_etalon(3)
    archive(store)
    process = start("history", etalon.id, *flags, stdout="pipe")
    assert (process.communicate()[1], process.returncode) == ("", 141)


@pytest.mark.parametrize(
    ("arguments", "streams", "status"),
    [
        (["--version"], {"stdout": "full"}, 1),
        (["run", "--help"], {"stdout": "pipe"}, 141),
        (["status", "--no-such-flag"], {"stderr": "full"}, 2),
        (["status"], {"stderr": "closed"}, 0),
    ],
)
def test_only_a_loss_changes_the_status_and_only_from_0(start, arguments, streams, status):
    process = start(*arguments, **streams)
    assert "Traceback" not in (process.communicate()[1] or "")
    assert process.returncode == status
