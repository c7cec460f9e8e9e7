"""Runs the `archive-pipeline` console script as a user would."""

import json
import os
import signal
import subprocess
import sysconfig
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from archive_pipeline.demo.programs import BIN_VARIABLE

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
        return (self._outputs / stream).read_text(encoding="utf-8", errors="replace")

    def finish(self, *, expect=None, timeout=300):
        """Wait for the end. With `expect`, another exit status fails the test and shows the output."""
        result = Result(self.args, self.wait(timeout), self.printed("stdout"), self.printed("stderr"))
        assert expect is None or result.returncode == expect, result.output
        return result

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


def run_cli(*arguments, expect=None, timeout=300, **options):
    """Run to the end. The `Result` has `returncode`, `stdout`, `stderr`, `output` and `json`."""
    with popen_cli(*arguments, **options) as command:
        return command.finish(expect=expect, timeout=timeout)
