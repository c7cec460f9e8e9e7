"""Sharing a pass's work between as many threads as the limits allow at each moment."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from archive_pipeline.postgres.stop import Stop
from archive_pipeline.session.execution import ending_of
from archive_pipeline.settings.system import MAX_THREADS

Task = TypeVar("Task")
# The longest time between two reads of the limit, and between two calls of `meanwhile`.
POLL_SECONDS = 0.25


@dataclass(frozen=True)
class WorkerThreads:
    """Runs tasks on at most `limit()` threads, and calls `meanwhile` several times a second."""

    limit: Callable[[], int]
    stop: Stop
    meanwhile: Callable[[], None]

    def work_through(
        self, tasks: Iterator[Task], work: Callable[[Task], None], on_done: Callable[[Task], None]
    ) -> None:
        """Runs `work` on each task. `on_done` gets the tasks in order, once all before them have ended too.

        An error stops the operation, and is raised when no thread is left.
        """
        in_flight: deque[tuple[Task, Future[None]]] = deque()

        def advance() -> None:
            while in_flight and in_flight[0][1].done() and not in_flight[0][1].exception():
                on_done(in_flight.popleft()[0])

        with ThreadPoolExecutor(MAX_THREADS, "block") as pool:
            try:
                while True:
                    running = [future for _, future in in_flight if not future.done()]
                    for _, future in in_flight:
                        if future not in running:
                            future.result()
                    for task in islice(tasks, max(0, self.limit() - len(running))):
                        running.append(pool.submit(work, task))
                        in_flight.append((task, running[-1]))
                    advance()
                    if not running:
                        return
                    self.meanwhile()
                    wait(running, POLL_SECONDS, FIRST_COMPLETED)
            except BaseException as error:
                self.stop.request(ending_of(error)[1])
                wait([future for _, future in in_flight])
                advance()
                raise
