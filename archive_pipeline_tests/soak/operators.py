"""Operators who never rest: each starts a command, sees how it ended, and starts the next."""

import random
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from archive_pipeline.kinds import Kind
from archive_pipeline_tests.soak.processes import Process, archiving, command_line
from archive_pipeline_tests.support.waiting import wait_until

_MOST_HOLDS = 5
# Each spends most of its time waiting for the platform, which always has a transaction open.
_TARGETED_RESTORES = 3
# A command may be refused when a node fails it before its first write. It must ride out any later fault.
_NODE_IS_AWAY = re.compile(
    "connection|server closed|database system is|consuming input failed|sending query|terminating", re.I
)
# These are right when the platform, or a fault, came between the operator's choice and the command.
_OVERTAKEN = re.compile(
    "it was merged into another|Neither the store nor the archive|There is no hold on|Only a wiped one"
)
# No command waits for a standby to have its row in the journal, and none goes on without that row.
_JOURNAL_ROW_LOST = "as after a failover to a standby that had not received it"
# A purge or an expire can't tell which of its deletions the promoted standby has.
_ERASURE_IN_DOUBT = "has failed over during the erasure"


class Operators:
    """Each operator is a generator. It yields a command to start or None to rest, and is sent the result."""

    def __init__(self, store, platform, seed):
        self.totals = Counter()
        self._store, self._platform, self._model = store, platform, platform.model
        self._dice = random.Random(seed)
        self._running = {}
        self._ended, self._pause = threading.Event(), threading.Lock()
        # No etalon is held twice, since a killed `hold remove` might still commit after the next `hold add`.
        self._ever_held, self._to_lift = set(), []

    def __enter__(self):
        self._thread = ThreadPoolExecutor(1)
        self._working = self._thread.submit(self._keep_working)
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._thread.shutdown()
        self._kill_all()
        self._working.result()

    @contextmanager
    def paused(self):
        """Kills the running commands, and starts no other during the block."""
        with self._pause:
            self._kill_all()
            yield

    def add_a_hold(self):
        """Runs one `hold add` to its end. Call it while they are paused."""
        with self._model.lock:
            operator = self._add_a_hold()
            if command := next(operator, None):
                _, *work = command
                result = wait_until(Process(self._store, *work).result, "hold add to end")
                self.totals[f"hold add: {_outcome(result)}"] += 1
                with suppress(StopIteration):
                    operator.send(result)

    def _kill_all(self):
        for _, process in self._running.values():
            process.kill()
            wait_until(process.result, "a killed command to end")

    def check(self):
        if self._working.done():
            self._working.result()

    def kill_one(self, chance):
        running = wait_until(lambda: self.check() or list(self._running.values()), "a command to run")
        _, process = running[int(chance * len(running))]
        process.kill()

    def _keep_working(self):
        operators = [
            self._archive(),
            self._restore_all(),
            *(self._restore_target() for _ in range(_TARGETED_RESTORES)),
            self._purge(),
            self._hold(),
            self._freeze(),
            self._expire(),
            self._rebalance(),
        ]
        while not self._ended.wait(0.02):
            with self._pause:
                for operator in operators:
                    self._advance(operator)

    def _advance(self, operator):
        result = None
        if operator in self._running:
            name, process = self._running[operator]
            if (result := process.result()) is None:
                return
            del self._running[operator]
            self.totals[f"{name}: {_outcome(result)}"] += 1
        with self._model.lock:
            command = operator.send(result)
        if command:
            name, *work = command
            self._running[operator] = name, Process(self._store, *work)

    def _rest(self, most_seconds):
        ends = time.monotonic() + self._dice.uniform(0, most_seconds)
        while time.monotonic() < ends:
            yield None

    def _batch_size(self):
        return self._dice.choice([10, 30, 100])

    def _archive(self):
        while True:
            # A run that is often killed would seldom get past the first shards of records.
            shards = self._dice.sample(range(self._store.shards), 2)
            parameters = {
                "revision_block_size": self._batch_size(),
                "etalon_block_size": 10,
                "shards": shards,
            }
            yield "run", archiving, parameters

    def _restore_all(self):
        while True:
            shard = self._dice.randrange(self._store.shards)
            selection = self._dice.choice([["--all"], ["--shards", shard]])
            yield "restore", command_line, "restore", *selection, "--revision-block-size", self._batch_size()
            yield from self._rest(2)

    def _restore_target(self):
        platform = self._platform
        while True:
            platform.free_restorers += 1
            while platform.to_restore.empty():
                yield None
            platform.free_restorers -= 1
            yield "restore --etalon", command_line, "restore", "--etalon", platform.to_restore.get().id

    def _purge(self):
        model, dice = self._model, self._dice
        while True:
            yield from self._rest(0.5)
            if not model.wiped:
                yield None
                continue
            held = [id for id in model.wiped if id in model.holds]
            named = (
                [dice.choice(held if held and dice.random() < 0.3 else model.wiped)]
                if dice.random() < 0.65
                else []
            )
            model.purge_begins(named)
            if named:
                yield "purge --etalon", command_line, "purge", "--yes", "--etalon", *named
            else:
                yield "purge", command_line, "purge", "--yes", "--confirm-mass-wipe"
            model.purge_ended()

    def _freeze(self):
        while True:
            yield from self._rest(3)
            shards = ",".join(map(str, self._dice.sample(range(self._store.shards), 2)))
            yield "freeze", command_line, "freeze", "--older-than-days", 0, "--shards", shards

    def _expire(self):
        while True:
            yield from self._rest(10)
            yield "expire", command_line, "expire", "--yes", "--keep-days", self._model.keep_days

    def _rebalance(self):
        while True:
            yield from self._rest(10)
            drain = self._dice.choice([[], ["--drain", 0], ["--drain", 1]])
            yield "rebalance", command_line, "rebalance", "--yes", *drain

    def _hold(self):
        dice, to_lift = self._dice, self._to_lift
        while True:
            yield from self._rest(1.5)
            if len(to_lift) >= _MOST_HOLDS or (to_lift and dice.random() < 0.2):
                id = to_lift.pop(dice.randrange(len(to_lift)))
                self._model.hold_lifting(id)
                yield "hold remove", command_line, "hold", "remove", id
            else:
                yield from self._add_a_hold()

    def _add_a_hold(self):
        model, dice = self._model, self._dice
        ids = model.wiped[-5:] if dice.random() < 0.3 else model.live
        kind = Kind.RECORD if dice.random() < 0.8 else dice.choice(list(Kind))
        if not (ids := [id for id in ids if id not in self._ever_held and model.etalons[id].kind is kind]):
            return
        id = dice.choice(ids)
        self._ever_held.add(id)
        self._to_lift.append(id)
        origins = model.covered(id)
        result = yield "hold add", command_line, "hold", "add", id
        if result.returncode == 0 and "could not confirm" not in result.output:
            model.holds[id] = origins
            if id not in model.live:
                model.held_after_wipe.add(id)
            if "may not have seen the hold" not in result.output:
                model.new_holds.add(id)


def _outcome(result):
    what = f"{result.args} ended with status {result.returncode}:\n{result.output}"
    assert "Traceback" not in result.output, what
    if result.returncode < 0:
        return "killed"
    if result.returncode == 0:
        return "completed"
    if result.returncode == 1 and _JOURNAL_ROW_LOST in result.output:
        return "failed, as a failover lost its row in the journal"
    if result.returncode == 1 and _ERASURE_IN_DOUBT in result.output:
        return "failed, as a failover may have undone its erasure"
    assert result.returncode == 2, what
    message = result.json["message"]
    assert "older copy" not in message, what
    if _OVERTAKEN.search(message):
        return "refused, as it was overtaken"
    assert _NODE_IS_AWAY.search(message), what
    return "refused, as a node was away"
