"""Removes a temporary directory and ends the programs that work in it, however their owner ends.

The owner runs this file as a script. The script's standard input is a pipe that only the owner can write to,
so the pipe closes when the owner ends, even by SIGKILL. The script can import only the standard library.
"""

import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

_WAIT_SECONDS = 30


class Janitor:
    """Starts the clean-up script, and the programs that it will end. Ctrl-C reaches neither."""

    def __init__(self, parent: Path | None = None) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="archive-pipeline-", dir=parent))
        # Every program inherits this pipe, so it closes when the last of them has ended.
        watched, self._held_by_programs = os.pipe()
        self._script = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, self.directory, str(watched)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[watched],
            process_group=0,
        )
        os.close(watched)
        self._programs: list[subprocess.Popen[bytes]] = []

    def spawn(self, command: Sequence[str | Path], *, kill: bool, **options: Any) -> subprocess.Popen[bytes]:
        """Starts a program, with `Popen`'s options.

        With `kill` it leads a process group, which gets SIGKILL at the end. Without, it joins the script's
        group, which gets SIGQUIT: PostgreSQL then stops at once, but still releases its shared memory.
        """
        group = 0 if kill else self._script.pid
        program = subprocess.Popen(command, pass_fds=[self._held_by_programs], process_group=group, **options)
        self._programs.append(program)
        if kill:
            assert self._script.stdin
            os.write(self._script.stdin.fileno(), b"%d\n" % program.pid)
        return program

    def close(self) -> None:
        """Ends the programs and removes the directory, and returns when they are gone."""
        os.close(self._held_by_programs)
        self._script.communicate()
        for program in self._programs:
            program.wait()


def _clear_up(directory: Path, held_by_programs: int) -> None:
    """Waits for the owner to end, and then ends the programs and removes the directory."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    for group in sys.stdin.read().split():
        # macOS answers with a PermissionError for a group whose members have all ended.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(int(group), signal.SIGKILL)
    os.killpg(os.getpid(), signal.SIGQUIT)
    all_ended, _, _ = select.select([held_by_programs], [], [], _WAIT_SECONDS)
    shutil.rmtree(directory, ignore_errors=True)
    if directory.exists():
        # A child that didn't inherit the pipe may have written one more file before it died.
        time.sleep(1)
        shutil.rmtree(directory, ignore_errors=True)
    if not all_ended:
        os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    _clear_up(Path(sys.argv[1]), int(sys.argv[2]))
