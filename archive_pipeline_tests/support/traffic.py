"""The platform at work: a writer that appends, approves, merges and wipes without a pause."""

import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from uuid import UUID

from archive_pipeline_tests.support.rows import key
from archive_pipeline_tests.support.writes import Revision, Transaction

_PERIODS = [(None, None), (None, None), ("2020-01-01", "2020-12-31 23:59:59.999"), ("2021-01-01", None)]
_SHARES = {"append": 30, "approve": 6, "decline": 2, "merge": 1, "wipe": 1}


class Traffic:
    """Makes each write on the store and on its twin, which nobody archives and so shows what should be.

    A write that waits for a lock for `lock_timeout` fails, and the end of the `with` block raises that.
    """

    def __init__(self, store, twin, seed, *, lock_timeout="1s", shares=_SHARES):
        self.writes = Counter()
        self.pause = threading.Lock()
        """Held during a write. Take it to keep a write from being in doubt, as when crashing a server."""
        self._store, self._twin = store, twin
        self._random = random.Random(seed)
        self._shares = shares
        self._settings = {"lock_timeout": lock_timeout, "synchronous_commit": "on"}
        self._etalons = store.etalons()
        self._wiped = set()
        self._ended = threading.Event()

    def __enter__(self):
        self._thread = ThreadPoolExecutor(1)
        self._writing = self._thread.submit(self._keep_writing)
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._thread.shutdown()
        self._writing.result()

    def check(self):
        if self._writing.done():
            self._writing.result()

    def assert_nothing_lost(self):
        """No read differs from the twin's, and its rows are those that are live or archived."""
        assert self._store.reads().changed(self._twin.reads()) == []
        archived = [row for row in self._store.archived_rows() if row.origin_id not in self._wiped]
        # An archived revision keeps the shard that it had before a merge.
        found, expected = (
            [row._replace(shard=None) for row in sorted(rows, key=key)]
            for rows in (self._store.live_rows() + archived, self._twin.live_rows())
        )
        assert found == expected

    def _keep_writing(self):
        while not self._ended.wait(0.001):
            [action] = self._random.choices(list(self._shares), list(self._shares.values()))
            if action in ("merge", "wipe") and len(self._etalons) <= 8:
                continue
            with self.pause:
                getattr(self, f"_{action}")(*self._random.sample(self._etalons, 2))
            self.writes[action] += 1

    def _on_both(self, write):
        for each in (self._store, self._twin):
            with Transaction(each.platform, **self._settings) as transaction:
                result = write(transaction)
        return result

    def _append(self, etalon, _):
        now = datetime.now(UTC)
        revision = Revision(
            *self._random.choice(_PERIODS),
            origin=self._random.randrange(len(etalon.origins)),
            create_date=now.replace(microsecond=now.microsecond // 1000 * 1000),
            approval=self._random.choice(["APPROVED", "APPROVED", "PENDING"]),
            id=UUID(int=self._random.getrandbits(128)),
        )
        self._on_both(lambda transaction: transaction.append(etalon, revision))

    def _approve(self, etalon, _):
        self._on_both(lambda transaction: transaction.approve(etalon))

    def _decline(self, etalon, _):
        self._on_both(lambda transaction: transaction.decline(etalon))

    def _merge(self, etalon, survivor):
        merged = self._on_both(lambda transaction: transaction.merge(etalon, into=survivor))
        self._etalons[self._etalons.index(survivor)] = merged
        self._etalons.remove(etalon)

    def _wipe(self, etalon, _):
        self._on_both(lambda transaction: transaction.wipe(etalon))
        self._wiped.update(etalon.origins)
        self._etalons.remove(etalon)


@contextmanager
def others_working(database, statement="SELECT count(*) FROM pg_database", *, every=0.002, ending="COMMIT"):
    ended = threading.Event()

    def work(connection):
        while not ended.wait(every):
            connection.execute(f"BEGIN; {statement}; {ending}")

    with database.connect() as connection:
        thread = threading.Thread(target=work, args=[connection])
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
