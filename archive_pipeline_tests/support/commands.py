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
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from archive_pipeline.demo.programs import BIN_VARIABLE
from archive_pipeline_tests.support import fork_server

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


class Command(subprocess.Popen):
    """Its output goes to files, so it never blocks on a pipe, and can be read while it runs."""

    def __init__(self, arguments, outputs, **options):
        self._outputs = outputs
        with (outputs / "stdout").open("wb") as stdout, (outputs / "stderr").open("wb") as stderr:
            super().__init__(arguments, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, **options)

    def printed(self, stream="stderr"):
        return _printed(self._outputs, stream)

    def finish(self, *, expect=None, timeout=300):
        """Wait for the end. With `expect`, another exit status fails the test and shows the output."""
        return _result(self.args, self.wait(timeout), self._outputs, expect)

    def interrupt(self):
        """Ctrl-C, which a terminal sends to the whole process group."""
        os.killpg(self.pid, signal.SIGINT)


class Result(subprocess.CompletedProcess):
    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def json(self):
        return json.loads(self.stdout)


def _printed(outputs, stream):
    return (outputs / stream).read_text(encoding="utf-8", errors="replace")


def _result(arguments, status, outputs, expect):
    result = Result(arguments, status, _printed(outputs, "stdout"), _printed(outputs, "stderr"))
    assert expect is None or status == expect, result.output
    return result


@contextmanager
def popen_cli(*arguments, env=None, cwd=None, program=SCRIPT):
    """A `Command` in a session of its own, by default in an empty directory. Killed when the block ends."""
    with ExitStack() as stack:
        outputs = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        command = Command(
            [program, *map(str, arguments)],
            outputs,
            env=clean_environment(env),
            cwd=cwd or stack.enter_context(tempfile.TemporaryDirectory()),
            start_new_session=True,
        )
        try:
            yield command
        finally:
            with suppress(ProcessLookupError):
                os.killpg(command.pid, signal.SIGKILL)
            command.wait()


def run_cli(*arguments, expect=None, timeout=300, env=None, cwd=None, program=SCRIPT):
    """Run to the end. The `Result` has `returncode`, `stdout`, `stderr`, `output` and `json`.

    It is a fork (see fork_server.py) unless the environment is unusual. `popen_cli` never is one.
    """
    environment = clean_environment(env)
    if program == SCRIPT and _read_at_start(environment) == _FORKS_ENVIRONMENT and _one_fork.acquire(False):
        try:
            return _run_fork([str(SCRIPT), *map(str, arguments)], environment, cwd, expect, timeout)
        finally:
            _one_fork.release()
    with popen_cli(*arguments, env=env, cwd=cwd, program=program) as command:
        return command.finish(expect=expect, timeout=timeout)


def _read_at_start(environment):
    """The variables that Python or a library may have read before the fork."""
    read_later = ("ARCHIVE_PIPELINE_", "DAGSTER_HOME", "COLUMNS")
    return {name: value for name, value in environment.items() if not name.startswith(read_later)}


_FORKS_ENVIRONMENT = _read_at_start(clean_environment())
_one_fork = threading.Lock()


@cache
def _fork_server():
    server = subprocess.Popen(
        [sys.executable, "-P", fork_server.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=_FORKS_ENVIRONMENT,
        text=True,
        start_new_session=True,
    )
    atexit.register(server.communicate)
    return server


def _run_fork(arguments, env, cwd, expect, timeout):
    server = _fork_server()
    with tempfile.TemporaryDirectory() as outputs, tempfile.TemporaryDirectory() as empty:
        request = {"arguments": arguments, "outputs": outputs, "env": env, "cwd": str(cwd or empty)}
        try:
            print(json.dumps(request), file=server.stdin, flush=True)
            fork = int(server.stdout.readline())
            with ThreadPoolExecutor(1) as reader:
                try:
                    status = int(reader.submit(server.stdout.readline).result(timeout))
                finally:
                    with suppress(ProcessLookupError):
                        os.killpg(fork, signal.SIGKILL)
        except BaseException:
            # An answer that we have not read would be mistaken for the next command's.
            _fork_server.cache_clear()
            raise
        return _result(arguments, status, Path(outputs), expect)
