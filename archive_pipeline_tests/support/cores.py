"""Keeps a worker and its servers on one core, while the other workers keep the other cores busy.

A command and its server take turns, thousands of times in a test. That costs about a sixth less CPU if
neither has to wake the other on another core.
"""

import os
from contextlib import suppress
from pathlib import Path

# Only Linux lets a process choose its cores.
ALL = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def core_of(worker, workers, cores):
    """Returns the core of a worker such as "gw0". It has none unless each core gets two workers or more."""
    if len(cores) < 2 or workers < 2 * len(cores) or workers % len(cores):
        return None
    return cores[int(worker.removeprefix("gw")) % len(cores)]


def run_on(cores):
    """Moves this thread and our child processes, such as servers. All that they start later inherits it."""
    if os.sched_getaffinity(0) == set(cores):
        return
    os.sched_setaffinity(0, cores)
    for process in Path("/proc").glob("[0-9]*"):
        # A process may end meanwhile.
        with suppress(OSError):
            if b"\nPPid:\t%d\n" % os.getpid() in (process / "status").read_bytes():
                os.sched_setaffinity(int(process.name), cores)
