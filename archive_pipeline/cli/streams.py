"""Guards standard output and error, which a closed pipe, a full disk or a hangup can end at any moment.

Each library handles a failed write in its own way: Rich exits from whichever thread was printing, and logging
says nothing. So no write fails here. The loss is remembered, stops the work, and sets the exit status.
"""

import errno
import io
import os
import select
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

KILLED_BY_SIGNAL = 128
_STDOUT, _STDERR = 1, 2

_losses: dict[int, OSError] = {}
_listeners: list[Callable[[], None]] = []


class _Descriptor(io.FileIO):
    def write(self, data: Any, /) -> int:
        while self.fileno() not in _losses:
            try:
                if (written := super().write(data)) is not None:
                    return written
                # Another program has made the pipe non-blocking, and it is full.
                select.select([], [self], [])
            except OSError as error:
                _losses[self.fileno()] = error
                for listener in list(_listeners):
                    listener()
        return len(data)


def guard() -> None:
    """Replaces `sys.stdout` and `sys.stderr`. Call it before anything opens a file or a connection."""
    if sys.stdout is None:
        _losses[_STDOUT] = OSError(errno.EBADF, "It is closed")
    # The locale's encoding, such as KOI8-R, may lack some of our characters, or some of the users'.
    sys.stdout = _guarded(_STDOUT, sys.stdout, errors="replace")
    sys.stderr = _guarded(_STDERR, sys.stderr, errors="backslashreplace")


def _guarded(number: int, stream: Any, errors: str) -> io.TextIOWrapper:
    if stream is None:
        # Occupy the closed descriptor, or a database connection would get its number, and then our text.
        os.dup2(os.open(os.devnull, os.O_RDONLY), number)
    buffer = io.BufferedWriter(_Descriptor(number, "w", closefd=False))
    return io.TextIOWrapper(buffer, stream.encoding if stream else "utf-8", errors, line_buffering=True)


@contextmanager
def on_loss(listener: Callable[[], None]) -> Iterator[None]:
    """Calls `listener` if a stream is lost during the block, on the thread whose write failed."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def is_stdout_lost() -> bool:
    return _STDOUT in _losses


def exit_status() -> int:
    """Returns 0 if all was written, the status of SIGPIPE if only pipes were closed, and otherwise 1."""
    if not _losses:
        return 0
    only_pipes = all(isinstance(error, BrokenPipeError) for error in _losses.values())
    return KILLED_BY_SIGNAL + signal.SIGPIPE if only_pipes else 1


def finish() -> None:
    """Flushes both streams, and says why stdout was lost, unless its reader has only closed the pipe."""
    sys.stdout.flush()
    if (error := _losses.get(_STDOUT)) and not isinstance(error, BrokenPipeError):
        print(f"Can't write to standard output: {error.strerror}.", file=sys.stderr)
    sys.stderr.flush()
