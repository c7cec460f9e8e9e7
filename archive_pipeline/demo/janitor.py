"""A script that outlives a sandbox's owner just long enough to clear up after it.

Its standard input is a pipe that only the owner can write to, so the pipe closes however the owner ends,
SIGKILL included. It leads the process group of the sandbox's programs.
"""

import os
import select
import shutil
import signal
import sys

PATIENCE_SECONDS = 30


def clear_up(directory: str, held_by_programs: int) -> None:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    sys.stdin.read()
    # To PostgreSQL this means an immediate shutdown, which still releases its shared memory.
    os.killpg(os.getpid(), signal.SIGQUIT)
    all_ended, _, _ = select.select([held_by_programs], [], [], PATIENCE_SECONDS)
    shutil.rmtree(directory, ignore_errors=True)
    if not all_ended:
        os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    clear_up(sys.argv[1], int(sys.argv[2]))
