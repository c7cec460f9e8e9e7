"""Lets a test meet real denials of the file system, even when the tests run as root."""

import ctypes
import os
from contextlib import contextmanager

_CAPABILITIES_VERSION = 0x20080522
_STRANGER = 65534


@contextmanager
def unprivileged():
    """Takes all capabilities from this thread, and from those that it starts, until the block ends.

    Modes then bind root as they bind any user.
    """
    libc = ctypes.CDLL(None)
    header, before = (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)()
    assert libc.capget(header, before) == 0
    # Each half has the effective, the permitted and the inheritable set.
    assert libc.capset(header, (ctypes.c_uint32 * 6)(0, *before[1:3], 0, *before[4:])) == 0
    try:
        yield
    finally:
        assert libc.capset(header, before) == 0


def give_away(path, *, owner=False, group=False):
    """Gives the path an owner or a group that is not ours. Only root can, so for others it does nothing."""
    if os.geteuid() == 0:
        os.chown(path, _STRANGER if owner else -1, _STRANGER if group else -1)


@contextmanager
def with_mode(path, mode):
    before = path.stat().st_mode
    path.chmod(mode)
    try:
        yield
    finally:
        path.chmod(before)
