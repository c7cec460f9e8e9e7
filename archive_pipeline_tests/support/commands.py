"""Runs the `archive-pipeline` console script as a user would."""

import atexit
import json
import os
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path

from archive_pipeline.demo.programs import BIN_VARIABLE
from archive_pipeline_tests.support import fork_server
from archive_pipeline_tests.support.waiting import wait_until

SCRIPT = Path(sysconfig.get_path("scripts")) / "archive-pipeline"
_OUTSIDE_INFLUENCES = ("DAGSTER_", "ARCHIVE_PIPELINE_", "PG", "PYTEST_", "FORCE_COLOR", "TTY_")


def clean_environment(extra=None):
    """Ours, without what configures Dagster, libpq or the product, and wide enough not to wrap messages."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if name == BIN_VARIABLE or not name.startswith(_OUTSIDE_INFLUENCES)
    }
    path = os.pathsep.join([str(SCRIPT.parent), *os.get_exec_path()])
    added = {name: str(value) for name, value in (extra or {}).items()}
    return kept | {"PATH": path, "COLUMNS": "200"} | added


class Command:
    """A running program. Its output goes to files, so it can be read meanwhile, and no pipe fills up."""

    def __init__(self, arguments, outputs, pid, poll):
        self.args, self.pid, self.returncode = arguments, pid, None
        self._outputs, self._poll, self._polling = outputs, poll, threading.Lock()

    def poll(self):
        with self._polling:
            if self.returncode is None:
                self.returncode = self._poll()
        return self.returncode

    def wait(self, timeout=300):
        wait_until(lambda: self.poll() is not None, f"{self.args} to end", timeout=timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def interrupt(self):
        """Ctrl-C, which a terminal sends to the whole process group."""
        os.killpg(self.pid, signal.SIGINT)

    def printed(self, stream="stderr"):
        return (self._outputs / stream).read_text(encoding="utf-8", errors="replace")

    def finish(self, *, expect=None, timeout=300):
        """Wait for the end. With `expect`, another exit status fails the test and shows the output."""
        result = Result(self.args, self.wait(timeout), self.printed("stdout"), self.printed("stderr"))
        assert expect is None or result.returncode == expect, result.output
        return result


class Result(subprocess.CompletedProcess):
    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def json(self):
        return json.loads(self.stdout)


@contextmanager
def popen_cli(*arguments, env=None, cwd=None, program=SCRIPT, fork=True):
    """A `Command` in a session of its own, by default in an empty directory. Killed when the block ends.

    A Python program is a fork (see fork_server.py), unless its environment is unusual. A test of a command's
    start or of its imports needs a new interpreter, and passes `fork=False`.
    """
    arguments, env = [str(each) for each in (program, *arguments)], clean_environment(env)
    with ExitStack() as stack:
        outputs = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for stream in ("stdout", "stderr"):
            (outputs / stream).touch()
        cwd = str(cwd or stack.enter_context(tempfile.TemporaryDirectory()))
        is_ours = program in (SCRIPT, sys.executable) and _read_at_start(env) == _FORKS_ENVIRONMENT
        start = _fork if fork and is_ours else _spawn
        command = Command(arguments, outputs, *start(arguments, outputs, env, cwd))
        try:
            yield command
        finally:
            with suppress(ProcessLookupError):
                os.killpg(command.pid, signal.SIGKILL)
            command.wait()


def run_cli(*arguments, expect=None, timeout=300, **options):
    """`popen_cli` to the end. The `Result` has `returncode`, `stdout`, `stderr`, `output` and `json`."""
    with popen_cli(*arguments, **options) as command:
        return command.finish(expect=expect, timeout=timeout)


def _spawn(arguments, outputs, env, cwd):
    with (outputs / "stdout").open("wb") as stdout, (outputs / "stderr").open("wb") as stderr:
        streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
        process = subprocess.Popen(arguments, env=env, cwd=cwd, start_new_session=True, **streams)
    return process.pid, process.poll


def _fork(arguments, outputs, env, cwd):
    after_python = arguments[1:] if arguments[0] == sys.executable else arguments
    ask = partial(_ask, _fork_server(env.get("PYTHONPATH")))
    pid = ask({"arguments": after_python, "outputs": str(outputs), "env": env, "cwd": cwd})
    return pid, partial(ask, pid)


def _read_at_start(environment):
    """The variables that Python or a library may have read before the fork."""
    return {name: value for name, value in environment.items() if not name.startswith(_READ_LATER)}


# Each PYTHONPATH has a fork server of its own.
_READ_LATER = ("ARCHIVE_PIPELINE_", "DAGSTER_", "COLUMNS", "DB_PASSWORD", "PGPASSWORD", "PYTHONPATH")
_FORKS_ENVIRONMENT = _read_at_start(clean_environment())
_one_request = threading.Lock()


@cache
def _fork_server(python_path):
    server = subprocess.Popen(
        [sys.executable, "-P", fork_server.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=_FORKS_ENVIRONMENT | ({"PYTHONPATH": python_path} if python_path else {}),
        text=True,
        start_new_session=True,
    )
    atexit.register(server.communicate)
    return server


def _ask(server, request):
    with _one_request:
        try:
            print(json.dumps(request), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())
        except BaseException:
            # An answer that we have not read would be mistaken for the next command's.
            _fork_server.cache_clear()
            raise
