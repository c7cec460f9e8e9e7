"""Starting an operation's passes in this process, and sharing its threads between them."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue

from archive_pipeline.operations.run.plan import Pass
from archive_pipeline.store.store import LiveShard

_LOOK_AT_LIMIT_EVERY_SECONDS = 0.25


class PassQueue:
    """Runs one pass at a time on each live node, on as many nodes as the limit allows, in the plan's order.

    A pass begins only inside `run_until_done`. So with one node, or a limit of 1, each begins when it is
    asked for. Only `threads` may be called from the passes' own threads.
    """

    def __init__(self, passes: Iterable[Pass], limit: Callable[[], int], run: Callable[[Pass], None]) -> None:
        """Queues the passes. `run` gets each on a thread of its own, and must not raise."""
        self._limit, self._run = limit, run
        self._positions: dict[LiveShard, int] = {}
        # Both are keyed by node. A running pass stays first in its node's queue until it has ended.
        self._unfinished: dict[int, deque[Pass]] = {}
        self._running: dict[int, threading.Thread] = {}
        self._ending: SimpleQueue[LiveShard] = SimpleQueue()
        self._ended: set[LiveShard] = set()
        for work in passes:
            self._add(work)

    def threads(self, work: Pass) -> int:
        """Returns how many threads the pass may use now. A node with no pass left gives up its share."""
        nodes = [node for node, passes in self._unfinished.copy().items() if passes]
        each, left_over = divmod(self._limit(), len(nodes))
        # After the limit was lowered there may be more passes than threads. They take turns with the slots.
        return max(1, each + (nodes.index(work.shard.node) < left_over))

    def run_until_done(self, work: Pass) -> None:
        """Starts passes as the limit allows, until this one has ended. Others may still be running."""
        if work.shard not in self._positions:
            self._add(work)
        self._collect_one(0)
        self._begin_more()
        while work.shard not in self._ended:
            self._collect_one(_LOOK_AT_LIMIT_EVERY_SECONDS)
            if work.shard not in self._ended:
                self._begin_more()

    @property
    def is_idle(self) -> bool:
        return not any(thread.is_alive() for thread in self._running.values())

    def join(self) -> None:
        for thread in self._running.values():
            if thread.is_alive():
                thread.join()

    def _add(self, work: Pass) -> None:
        self._positions[work.shard] = len(self._positions)
        self._unfinished.setdefault(work.shard.node, deque()).append(work)

    def _begin_more(self) -> None:
        ready = [
            passes[0] for node, passes in self._unfinished.items() if passes and node not in self._running
        ]
        ready.sort(key=lambda work: self._positions[work.shard])
        for work in ready[: max(0, self._limit() - len(self._running))]:
            thread = threading.Thread(target=self._work_on, args=[work], name=f"pass over {work.shard}")
            self._running[work.shard.node] = thread
            thread.start()

    def _work_on(self, work: Pass) -> None:
        try:
            self._run(work)
        finally:
            self._ending.put(work.shard)

    def _collect_one(self, seconds: float) -> None:
        with suppress(Empty):
            shard = self._ending.get(timeout=seconds)
            self._running.pop(shard.node).join()
            self._unfinished[shard.node].popleft()
            self._ended.add(shard)
