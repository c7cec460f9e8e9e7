"""Compares the store and the archive with the twin and the model."""

from collections import Counter

from psycopg import sql

from archive_pipeline.kinds import Kind
from archive_pipeline.operations.hold import remove_holds
from archive_pipeline.operations.verify.findings import Fault
from archive_pipeline.selection.holds import list_holds
from archive_pipeline.session.session import Session
from archive_pipeline.store.holds import HOLDS
from archive_pipeline_tests.support.engine import LAUNCH, journal
from archive_pipeline_tests.support.growth import rebalance, rows_left_on
from archive_pipeline_tests.support.history import purge, restore, verify
from archive_pipeline_tests.support.store import query

_ARCHIVED = "SELECT origin_id, revision FROM {table} WHERE origin_id = ANY(%(origins)s)"
_FROZEN = """SELECT origin_id, generate_series(lower(span), upper(span) - 1)
             FROM {table}, unnest(numbers) AS span WHERE origin_id = ANY(%(origins)s)"""
_LIVE = """SELECT v.origin_id, v.revision FROM {vistory} v
           JOIN {origins} o ON (o.shard, o.id) = (v.shard, v.origin_id) WHERE o.id = ANY(%(origins)s)"""


class Oracle:
    def __init__(self, store, twin, model):
        self.totals = Counter()
        self._store, self._twin, self._model = store, twin, model
        # By hold, the revisions that were seen live and not archived since it was confirmed.
        self._pinned = {}

    def watch(self):
        """For what a later restore or purge could hide. Call it often, while all servers are up."""
        model = self._model
        with model.lock:
            holds, new_holds, model.new_holds = dict(model.holds), model.new_holds, set()
            wiped, upheavals_before = set(model.remains), max(0, len(model.upheavals) - 1)
        held = {origin for origins in holds.values() for origin in origins}
        recorded = self._recorded_holds() if holds else set()
        # In this order, a row that is live and not archived was at rest: no restore can still take it back.
        live, archived = self._live(held), self._archived(held | wiped)
        with model.lock:
            unsteady = set().union(*model.upheavals[upheavals_before:], model.remains)
            for id in holds.keys() & model.holds.keys():
                assert id in recorded, f"The hold on {id} is gone, although `hold add` had returned."
                pinned = self._pinned.setdefault(id, set())
                lost = {key for key in pinned - live if key[0] not in unsteady}
                assert not lost, f"The held etalon {id} lost {len(lost)} live revisions: {_some(lost)}"
                # A hold that comes after the wipe may find no trace of what the record had inherited, so a
                # run may archive that. A purge must spare it all the same.
                untraceable = model.inherited(id) if id in model.held_after_wipe else set()
                watched = holds[id] - unsteady - untraceable
                pinned |= {key for key in live - archived if key[0] in watched}
                # From now on, no purge may take more of what the hold covers.
                for origin in holds[id] & model.erasable & wiped if id in new_holds else ():
                    model.remains[origin] &= {revision for each, revision in archived if each == origin}
                    model.erasable.remove(origin)
            gone = {
                (origin, n) for origin in wiped - model.erasable for n in model.remains[origin]
            } - archived
            of_held = sum(origin in model.held_origins() for origin, _ in gone)
            assert not gone, (
                f"{len(gone)} revisions of wiped etalons are gone from the archive, and no purge had the "
                f"right to erase them ({of_held} are held): {_some(gone)}"
            )

    def judge(self):
        """With the platform and all commands stopped. It leaves the archive empty."""
        store, model = self._store, self._model
        self.watch()
        findings = verify(store)
        # A killed command may leave these two, and the last verification below allows neither.
        assert findings.faults.keys() <= {Fault.IN_BOTH_PLACES, Fault.UNDELETED_FILE}, findings.headline
        # The tests' own SQL can't read an archive in the middle of a move.
        ended = rebalance(store, drain=1)
        assert ended.status == "COMPLETED", ended.message
        assert not rows_left_on(store.archive_nodes[1])
        for row in journal(store)[1:-2]:
            if row["moved"]:
                self.totals[f"revisions journalled under faults: {row['mode']}"] += row["moved"]
        self._assert_nothing_lost()

        report = restore(store)
        assert report.status == "COMPLETED", report.message
        live, expected = Counter(store.live_rows()), Counter(self._twin.live_rows())
        missing, surplus = (
            [row for row in expected - live if _key(row) not in model.expirable],
            live - expected,
        )
        assert store.reads() == self._twin.reads(), "A full restore changed a read."
        assert not missing, f"After a full restore, revisions are missing: {_some(map(_key, missing))}"
        assert not surplus, (
            f"After a full restore, {sum(row.origin_id in model.remains for row in surplus)} revisions of "
            f"wiped etalons are live, among {len(surplus)} that should not be: {_some(map(_key, surplus))}"
        )
        assert self._archived_origins() <= model.remains.keys(), (
            "A full restore left revisions of live origins."
        )

        with Session(store.properties) as session:
            held_ids = [hold.etalon_id for hold in list_holds(session)]
            self._purge_all()
            left = self._archived_origins() - model.perhaps_held_origins(held_ids)
            assert not left, f"A purge left {len(left)} origins that no hold can be about: {_some(left)}"
            self.totals["revisions that holds kept from a round's last purge"] += len(store.archived_rows())
            self.totals["live revisions watched under a hold"] += len(set().union(*self._pinned.values()))
            for id in held_ids:
                model.hold_lifting(id)
            if held_ids:
                remove_holds(session, held_ids, LAUNCH)
        self._purge_all()
        assert not self._archived_origins(), "A purge with no holds left revisions of wiped etalons."
        assert not store.cold.files(), "The archive is empty, and its cold tier is not."
        findings = verify(store)
        assert not findings.faults, findings.headline

    def _assert_nothing_lost(self):
        """An interrupted command may leave a revision in two places, or live after its origin was wiped."""
        store, wiped = self._store, self._model.remains
        changed = store.reads().changed(self._twin.reads())
        assert not changed, f"{len(changed)} etalons read differently: {_some(changed)}"
        # An archived revision keeps the shard that it had before a merge.
        found, expected = (
            {row._replace(shard=None) for row in rows if row.origin_id not in wiped}
            for rows in (store.live_rows() + store.archived_rows(), self._twin.live_rows())
        )
        lost, extra = expected - found, found - expected
        self.totals["revisions found expired"] += len(lost)
        lost = {row for row in lost if _key(row) not in self._model.expirable}
        assert not lost, (
            f"{len(lost)} revisions of live etalons are lost or altered: {_some(map(_key, lost))}"
        )
        assert not extra, f"{len(extra)} revisions are new: {_some(map(_key, extra))}"

    def _purge_all(self):
        self._model.purge_begins([])
        receipt = purge(self._store, mass_wipe=True)
        assert receipt.status == "COMPLETED", receipt.message
        self._model.purge_ended()
        self.watch()

    def _recorded_holds(self):
        statement = sql.SQL("SELECT etalon_id FROM {}").format(HOLDS.identifier)
        with self._store.nodes[0].connect() as home:
            if home.execute("SELECT to_regclass(%s)", [HOLDS.regclass]).fetchone() == (None,):
                return set()
            return {id for (id,) in home.execute(statement)}

    def _archived_origins(self):
        return {row.origin_id for row in self._store.archived_rows()}

    def _live(self, origins):
        store = self._store
        return _keys(
            store.nodes, [sql.SQL(_LIVE).format(**store.platform.tables(k)) for k in store.kinds], origins
        )

    def _archived(self, origins):
        """The first node is read twice, so that a shard which is moving either way is seen somewhere."""
        store, nodes = self._store, self._store.archive_nodes
        selects = [sql.SQL(_ARCHIVED).format(table=store.archive_table(kind)) for kind in store.kinds]
        selects += [
            sql.SQL(_FROZEN).format(table=store.archive_table(kind, "frozen_origin"))
            for kind in (Kind.RECORD, Kind.CLASSIFIER)
        ]
        return _keys([*nodes, nodes[0]], selects, origins)


def _keys(nodes, selects, origins):
    statement = sql.SQL(" UNION ALL ").join(selects)
    return {key for node in nodes if origins for key in query(node, statement, {"origins": list(origins)})}


def _key(row):
    return row.origin_id, row.revision


def _some(items):
    return sorted(items)[:5]
