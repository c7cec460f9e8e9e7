"""Standard output and error, which may be lost at any moment: to a closed pipe, a full disk or a hangup.

Each library has its own answer to a failed write: Rich exits from whichever thread was printing, and logging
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
    # A locale such as KOI8-R lacks some of our characters, and another some of the users'.
    sys.stdout = _guarded(_STDOUT, sys.stdout, errors="replace")
    sys.stderr = _guarded(_STDERR, sys.stderr, errors="backslashreplace")


def _guarded(number: int, stream: Any, errors: str) -> io.TextIOWrapper:
    if stream is None:
        # Else a database connection would get the free number, and our text. Writing to this one fails.
        os.dup2(os.open(os.devnull, os.O_RDONLY), number)
    buffer = io.BufferedWriter(_Descriptor(number, "w", closefd=False))
    return io.TextIOWrapper(buffer, stream.encoding if stream else "utf-8", errors, line_buffering=True)


@contextmanager
def on_loss(listener: Callable[[], None]) -> Iterator[None]:
    """The listener is called on the thread whose write failed."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def is_stdout_lost() -> bool:
    return _STDOUT in _losses


def exit_status() -> int:
    """0 if all was written. After a closed pipe it is the status that shells know from other programs."""
    if not _losses:
        return 0
    only_pipes = all(isinstance(error, BrokenPipeError) for error in _losses.values())
    return KILLED_BY_SIGNAL + signal.SIGPIPE if only_pipes else 1


def finish() -> None:
    """Writes what is left, and says why stdout was lost. A reader that has had enough needs no words."""
    sys.stdout.flush()
    if (error := _losses.get(_STDOUT)) and not isinstance(error, BrokenPipeError):
        print(f"Can't write to standard output: {error.strerror}.", file=sys.stderr)
    sys.stderr.flush()
