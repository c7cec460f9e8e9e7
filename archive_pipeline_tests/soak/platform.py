"""The platform at its most awkward: merges in every order and wipes, which stay open while it edits on."""

import queue
import threading
import time
from contextlib import contextmanager

from psycopg import sql
from psycopg.errors import SerializationFailure

from archive_pipeline.kinds import Kind
from archive_pipeline_tests.soak.model import Model
from archive_pipeline_tests.support.traffic import Traffic
from archive_pipeline_tests.support.writes import Transaction
from archive_pipeline_tests.timeline.model import Revision

_EDITS = {"append": 15, "approve": 3, "decline": 1}
_SECONDS_BETWEEN_EDITS = 0.1
_LONGEST_PAUSE_SECONDS = 0.6
_MOST_SECONDS_FOR_A_RESTORE = 5
_SECONDS_AFTER_A_RESTORE = 0.8
_FEWEST_RECORDS = 8
# A batch may hold a live row for a second while it waits for a standby, and for four if something hangs.
_LOCK_TIMEOUT = "5s"
_OWNER_COLUMNS = {Kind.RELATION: "etalon_id_from", Kind.CLASSIFIER: "etalon_id_record"}
_REVISIONS = "SELECT origin_id, revision FROM {vistory} WHERE origin_id = ANY(%s)"
_TIMELINES = """SELECT origin_id, origin_id, revision, extract(epoch FROM valid_from) * 1000000,
                       extract(epoch FROM valid_to) * 1000000, extract(epoch FROM create_date) * 1000000,
                       status::text, approval::text
                FROM {vistory}"""
_ORIGIN_COLUMNS = {"origins": "id", "vistory": "origin_id"}


class Platform(Traffic):
    def __init__(self, store, twin, seed):
        super().__init__(store, twin, seed, lock_timeout=_LOCK_TIMEOUT)
        owners = {
            id: owner
            for kind, column in _OWNER_COLUMNS.items()
            for id, owner in twin.query_shards(f"SELECT id, {column} FROM {{etalons}}", kind=kind)
        }
        revisions = [Revision(*row) for kind in Kind for row in twin.query_shards(_TIMELINES, kind=kind)]
        self.model = Model([etalon for kind in Kind for etalon in twin.etalons(kind)], owners, revisions)
        self.to_restore = queue.SimpleQueue()
        self.free_restorers = 0
        self._busy = set()
        self._hurry = threading.Event()

    @contextmanager
    def paused(self):
        """No transaction of the platform's is open during the block, so a crash leaves none in doubt."""
        self._hurry.set()
        with self.pause:
            self._hurry.clear()
            yield

    def _keep_writing(self):
        dice = self._random
        while not self._ended.wait(_SECONDS_BETWEEN_EDITS):
            with self.pause:
                self._edit()
                records = self._live(Kind.RECORD)
                if len(records) <= _FEWEST_RECORDS:
                    continue
                # Left to chance, few of the held records would be merged or wiped.
                held = [each for each in records if each.id in self.model.holds]
                first = dice.choice(held if held and dice.random() < 0.3 else records)
                pair = [first, dice.choice([each for each in records if each != first])]
                if (chance := dice.random()) < 0.55:
                    self._merge(*dice.sample(pair, 2))
                elif chance < 0.9:
                    self._wipe_record(first)
                elif others := self._live(dice.choice(list(_OWNER_COLUMNS))):
                    self._wipe(dice.choice(others))

    def _live(self, kind=None):
        etalons = (self.model.etalons[id] for id in self.model.live if id not in self._busy)
        return [etalon for etalon in etalons if kind in (None, etalon.kind)]

    def _edit(self):
        [action] = self._random.choices(list(_EDITS), list(_EDITS.values()))
        getattr(self, f"_{action}")(self._random.choice(self._live()), None)
        self.writes["edits"] += 1

    def _linger(self, seconds=None, until=lambda: False):
        ends = time.monotonic() + (seconds or self._random.uniform(0, _LONGEST_PAUSE_SECONDS))
        while time.monotonic() < ends and not until() and not self._hurry.wait(_SECONDS_BETWEEN_EDITS):
            self._edit()

    def _invite_a_restore(self, etalon, name):
        """Keeps the transaction open until a restore has committed revisions that it has not seen."""
        if not self.free_restorers:
            self._linger()
            return
        tables = self._store.platform.tables(etalon.kind, etalon.shard)
        statement = sql.SQL(_REVISIONS).format(**tables)
        with self._store.platform.node_of(etalon.shard).connect() as connection:

            def restored():
                return set(connection.execute(statement, [list(etalon.origins)])) - before

            before = set(connection.execute(statement, [list(etalon.origins)]))
            if before != set(self._twins_revisions(etalon)):
                self.to_restore.put(etalon)
                self._linger(_MOST_SECONDS_FOR_A_RESTORE, until=restored)
            if restored():
                self.writes[f"{name} that a restore fell into"] += 1
                # A restore that did not wait for us would delete the archive's copies now.
                self._linger(_SECONDS_AFTER_A_RESTORE)

    def _twins_revisions(self, etalon):
        return self._twin.query_shards(
            _REVISIONS, [list(etalon.origins)], kind=etalon.kind, shard=etalon.shard
        )

    @contextmanager
    def _upheaval(self, *etalons):
        with self.model.lock:
            self.model.upheavals.append({origin for etalon in etalons for origin in etalon.origins})
        self._busy = {etalon.id for etalon in etalons}
        yield
        self._busy = set()
        with self.model.lock:
            self.model.upheavals.append(set())

    def _merge(self, loser, survivor):
        with self._upheaval(loser, survivor):
            with Transaction(self._store.platform, **self._settings) as transaction:
                if loser.shard == survivor.shard:
                    transaction.merge(loser, into=survivor)
                    self._linger()
                    self.writes["merges within a shard"] += 1
                else:
                    self._merge_across_shards(transaction, loser, survivor)
            merged = self._twin.merge(loser, into=survivor)
            with self.model.lock:
                self.model.merged(loser, merged)

    def _merge_across_shards(self, transaction, loser, survivor):
        """Both nodes are written to before either commits, as in a two-phase commit."""
        here, platform = (loser.kind, loser.shard), self._store.platform
        transaction.execute(*here, "UPDATE {etalons} SET status = 'MERGED' WHERE id = %s", [loser.id])
        old, new = (platform.node_number(each.shard) for each in (loser, survivor))
        copy, delete = "SELECT * FROM {table} WHERE {mine}", "DELETE FROM {table} WHERE {mine} RETURNING *"
        arrives_first = self._random.random() < 0.5
        rows = self._take(transaction, copy if arrives_first else delete, loser, survivor)
        if arrives_first:
            self._insert(transaction, rows, survivor)
            self._invite_a_restore(loser, "merges")
            self._take(transaction, delete, loser, survivor)
        else:
            self._invite_a_restore(loser, "merges")
            self._insert(transaction, rows, survivor)
        if old != new:
            transaction.commit(new if arrives_first else old)
            self._linger()
        where = "within a node" if old == new else "across nodes"
        self.writes[f"merges {where}, {'arriving' if arrives_first else 'leaving'} first"] += 1

    def _take(self, transaction, statement, loser, survivor):
        """The origins and revisions that the statement gives, as JSON that is fit for the survivor."""
        tables = self._store.platform.tables(loser.kind, loser.shard)
        query = f"""WITH taken AS ({statement})
                    SELECT jsonb_agg(to_jsonb(taken) || changes)::text
                    FROM taken, jsonb_build_object('shard', %s, 'etalon_id', %s) AS changes"""
        return {
            role: transaction.execute(
                loser.kind,
                loser.shard,
                query,
                [list(loser.origins), survivor.shard, survivor.id],
                table=tables[role],
                mine=sql.SQL("{} = ANY(%s)").format(sql.Identifier(column)),
            ).fetchone()[0]
            for role, column in _ORIGIN_COLUMNS.items()
        }

    def _insert(self, transaction, rows, survivor):
        tables = self._store.platform.tables(survivor.kind, survivor.shard)
        query = "INSERT INTO {table} SELECT * FROM jsonb_populate_recordset(NULL::{table}, %s::jsonb)"
        for role, json in rows.items():
            transaction.execute(survivor.kind, survivor.shard, query, [json], table=tables[role])

    def _wipe_record(self, record):
        """Some releases wipe a record's relations and classifications too, and some leave them dangling."""
        self._wipe(record)
        if self._random.random() < 0.7:
            for id in self.model.dependents(record.id):
                if id in self.model.live:
                    self._wipe(self.model.etalons[id], lingering=False)

    def _wipe(self, etalon, *, lingering=True):
        isolation = self._random.choice(["READ COMMITTED", "REPEATABLE READ"])
        with self._upheaval(etalon):
            while True:
                try:
                    self._try_to_wipe(etalon, isolation, lingering)
                    break
                except SerializationFailure:
                    # A batch deleted some of its rows first. The platform must expect that of any delete.
                    self.writes["wipes repeated after a serialization error"] += 1
                    lingering = False
            self._twin.wipe(etalon)
        self.writes[f"wipes under {isolation}"] += 1

    def _try_to_wipe(self, etalon, isolation, lingering):
        here, origins = (etalon.kind, etalon.shard), [list(etalon.origins)]
        remains = {origin: set() for origin in etalon.origins}
        for origin, revision in self._twins_revisions(etalon):
            remains[origin].add(revision)
        with Transaction(self._store.platform, **self._settings) as transaction:
            transaction.execute(*here, f"SET TRANSACTION ISOLATION LEVEL {isolation}")
            transaction.execute(*here, _REVISIONS, origins)
            if lingering and isolation == "REPEATABLE READ":
                self._invite_a_restore(etalon, "wipes")
            delete = "DELETE FROM {vistory} WHERE origin_id = ANY(%s) RETURNING origin_id, revision"
            for origin, revision in transaction.execute(*here, delete, origins).fetchall():
                remains[origin].remove(revision)
            transaction.execute(*here, "DELETE FROM {origins} WHERE id = ANY(%s)", origins)
            transaction.execute(*here, "DELETE FROM {etalons} WHERE id = %s", [etalon.id])
            if lingering and isolation == "READ COMMITTED":
                self._invite_a_restore(etalon, "wipes")
            with self.model.lock:
                self.model.wiping(etalon, remains)
