"""Detects that others use a server, so that we work in small steps there, with a rest after each.

A server is busy if others end more transactions than polling would explain, or if we often find one of theirs
in progress. The rest grows while the server answers an empty query slowly. Operations follow the pace by
sizing each piece of work with `Throttle.step` or `Throttle.batch_size`.
"""

import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from weakref import WeakValueDictionary

from archive_pipeline.gate.looks import seconds_between_looks
from archive_pipeline.postgres.database import APPLICATION_NAME, Database
from archive_pipeline.postgres.errors import Transient
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction

# The most revisions that one step writes, and reads, on a busy server.
GENTLE_ROWS = 250
GENTLE_BYTES = 2**20
GENTLE_READ_ROWS = 1000

_SQL = statements_beside(__file__)
_LOOK_EVERY_SECONDS = 0.2
_WINDOW_SECONDS = 2.0
# Schedulers, pools and monitoring poll a server that nobody is using.
_POLLING_PER_SECOND = 25
# A server is also busy if so many looks in the window find a new transaction of someone else.
_LOOKS_WITH_ACTIVITY = 6
# A server counts as busy for so long after the last sign of use.
QUIET_AFTER_SECONDS = 3.0
# A server's process reports its transactions once a second.
_COUNTED_AFTER_SECONDS = 1.3
_FORGOTTEN_AFTER_SECONDS = 5.0

# The rest after a step, as a multiple of the step's time. The longest leaves us a tenth of the time.
SHORTEST_REST = 0.25
LONGEST_REST = 9.0
_REST_GROWTH = 1.25
# A longer step counts as this long: a vacuum paces itself, and any other long step mostly waits.
_LONGEST_STEP_SECONDS = 0.5
# The probe, an empty query, is slow if it takes so many times its best time, plus so many seconds.
_SLOW_PROBE_TIMES = 3
_SLOW_PROBE_EXTRA_SECONDS = 0.002


@dataclass(frozen=True)
class _LoadSample:
    at: float
    # By database: its commits less its rollbacks, to which our own transactions add nothing.
    balances: dict[str, int]
    open_transactions: frozenset[str]
    # Whether a transaction began or ended a moment ago. Only pg_monitor sees that of other users.
    just_active: bool
    probe_seconds: float


class _ServerLoad:
    """Watches others' work on a server through one database, and knows when our next step is due."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.lock = threading.Lock()
        self.due_at = 0.0
        self.rest = SHORTEST_REST
        # This is None while we slow down only because we have too few samples to know.
        self.reason: str | None = None
        self.busy = False
        self._busy_until = 0.0
        self._samples: deque[_LoadSample] = deque()
        self._quickest_probe = float("inf")

    @property
    def is_look_due(self) -> bool:
        every = seconds_between_looks(self.database, _LOOK_EVERY_SECONDS)
        return not self._samples or time.monotonic() >= self._samples[-1].at + every

    def look(self, transaction: Transaction, ignored: frozenset[str]) -> None:
        """Takes a sample, and updates `busy`, `reason` and `rest`."""
        samples, now = self._samples, time.monotonic()
        transaction.execute("SELECT")
        probe = time.monotonic() - now
        [(balances, open_now, maybe_at_work, just_active, counting)] = transaction.rows(
            _SQL["traffic"], APPLICATION_NAME
        )
        if samples and now > samples[-1].at + _FORGOTTEN_AFTER_SECONDS:
            samples.clear()
        if not samples and (maybe_at_work or self.busy):
            self._busy_until = now + _COUNTED_AFTER_SECONDS
        for name in ignored - {self.database.node.database}:
            balances.pop(name, None)
        samples.append(_LoadSample(now, balances, frozenset(open_now), just_active, probe))
        while len(samples) > 2 and samples[1].at < now - _WINDOW_SECONDS:
            samples.popleft()
        self._quickest_probe = min(self._quickest_probe, probe)

        node = self.database.node
        reason = self._sign_of_use() if counting else f"{node} has track_counts off, so we can't see its load"
        if reason:
            self._busy_until = now + QUIET_AFTER_SECONDS
        self.busy = now < self._busy_until
        self.reason = (reason or self.reason) if self.busy else None
        usual = median(each.probe_seconds for each in samples)
        if reason and usual > self._quickest_probe * _SLOW_PROBE_TIMES + _SLOW_PROBE_EXTRA_SECONDS:
            self.rest = min(LONGEST_REST, self.rest * _REST_GROWTH)
            self.reason = f"{reason}, and it takes {usual * 1000:.1f} ms to answer an empty query"
        else:
            self.rest = max(SHORTEST_REST, self.rest / _REST_GROWTH)

    def _sign_of_use(self) -> str | None:
        """Describes others' work in the recent samples, if it is more than polling."""
        first, last = self._samples[0], self._samples[-1]
        seconds = max(_WINDOW_SECONDS, last.at - first.at)
        counted = sum(abs(now - first.balances.get(name, now)) for name, now in last.balances.items())
        # The counts miss a few slow transactions, and a load that rolls back as often as it commits.
        caught = sum(
            b.just_active or bool(b.open_transactions - a.open_transactions)
            for a, b in pairwise(self._samples)
        )
        if counted <= _POLLING_PER_SECOND * seconds and caught < _LOOKS_WITH_ACTIVITY:
            return None
        return (
            f"others ran at least {max(counted, caught):,} transactions in {seconds:.0f} s "
            f"on the server of {self.database.node}"
        )


class Pacer:
    """Says how long to rest between steps.

    All threads of a pacer and of its siblings share each server's time, so more threads add no load.
    """

    def __init__(self, ignored: frozenset[str] = frozenset()) -> None:
        """The transactions of the `ignored` databases are our own bookkeeping, and no sign of use."""
        self._ignored = ignored
        # The siblings share these two. A server is forgotten once none of them has worked on it lately.
        self._lock = threading.Lock()
        self._by_address: WeakValueDictionary[str, _ServerLoad] = WeakValueDictionary()
        # The servers that this pacer has worked on lately, and when.
        self._worked_at: dict[_ServerLoad, float] = {}

    def sibling(self) -> "Pacer":
        """Returns a pacer for concurrent work. Each pacer rests only for the servers that it uses."""
        sibling = Pacer(self._ignored)
        sibling._lock, sibling._by_address = self._lock, self._by_address
        return sibling

    @property
    def gentle(self) -> bool:
        """Whether a server that we have used lately is busy, so that steps must be small."""
        return any(server.busy for server in list(self._worked_at))

    @property
    def slowdown(self) -> float:
        """How many times longer steps take with their rests."""
        return 1 + max((server.rest for server in list(self._worked_at) if server.busy), default=0)

    @property
    def reason(self) -> str | None:
        return next((server.reason for server in list(self._worked_at) if server.reason), None)

    def seconds_to_rest(self) -> float:
        """Looks at the servers, and returns how long to rest before the next step."""
        servers = list(self._worked_at)
        for server in servers:
            # We ignore an outage here. The work meets it and retries, if it needs that server at all.
            with server.lock, suppress(Transient):
                if server.is_look_due:
                    with server.database.reading() as transaction:
                        server.look(transaction, self._ignored)
        return max((server.due_at for server in servers if server.busy), default=0) - time.monotonic()

    def load_on(self, database: Database, transaction: Transaction) -> str | None:
        """Describes others' work on the server, if there is any. It waits for no other thread's look."""
        with self._lock:
            server = self._server_of(database)
            self._worked_at[server] = time.monotonic()
        if server.is_look_due and server.lock.acquire(blocking=False):
            try:
                server.look(transaction, self._ignored)
            finally:
                server.lock.release()
        return server.reason

    def _server_of(self, database: Database) -> _ServerLoad:
        return self._by_address.setdefault(database.node.address, _ServerLoad(database))

    def record_step(self, databases: Iterable[Database], began: float) -> None:
        """Records a step on these databases. `began` is the monotonic time of its start."""
        now = time.monotonic()
        began = max(began, now - _LONGEST_STEP_SECONDS)
        with self._lock:
            for database in databases:
                self._worked_at[self._server_of(database)] = now
            for server, worked_at in list(self._worked_at.items()):
                if now > worked_at + _FORGOTTEN_AFTER_SECONDS:
                    del self._worked_at[server]
                elif server.busy:
                    server.due_at = max(server.due_at, began) + (now - began) * (1 + server.rest)
