"""A small store and its archive, each behind a proxy, and what must be true of them."""

from functools import cached_property
from typing import NamedTuple

from archive_pipeline.kinds import Kind
from archive_pipeline_tests.support import engine
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.proxy import COMMIT
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

# With no backdating, a second operation finds nothing that the first left on purpose.
RECORDS_ONLY = {"shards": 1, "kinds": (Kind.RECORD,), "classifier_schema": None, "backdated": 0}
SMALL_BATCHES = {"archive_relations": False, "revision_block_size": 50}

CENSUS = b"count(*) FROM"
LOAD = b"WITH origin AS MATERIALIZED"
SCAN = b"v WHERE v.ctid >= $1"
LOOK_FOR_CHANGES = b"AS by_origin"
SHARD_LOCK = b'"pg_try_advisory_xact_lock_shared"('
COPY_OUT = b"TO STDOUT"
COPY_IN = b"FROM STDIN"
VACUUM = b"VACUUM ("

_DUE = {}


class Step(NamedTuple):
    """The bytes that are on their way, and have not arrived."""

    side: str
    sender: str
    pattern: bytes
    following: bytes | None = None


ARCHIVE_STEPS = {
    "archive lock": Step("archive", "client", SHARD_LOCK),
    "live lock": Step("live", "client", SHARD_LOCK),
    "delete": Step("live", "client", COPY_OUT),
    "rows leaving": Step("live", "server", b"PGCOPY"),
    "rows arriving": Step("archive", "client", b"PGCOPY"),
    "count": Step("archive", "client", b"archived_count AS counted"),
    "archive commit": Step("archive", "client", COMMIT, COPY_IN),
    "archive commit's answer": Step("archive", "server", COMMIT, COPY_IN),
    "live commit": Step("live", "client", COMMIT, COPY_OUT),
    "live commit's answer": Step("live", "server", COMMIT, COPY_OUT),
}


class Scene:
    def __init__(self, store, archive_database, make_proxy, cleanup):
        self.store = store
        self.databases = {"live": store.nodes[0], "archive": archive_database}
        self.proxies = {side: make_proxy(database) for side, database in self.databases.items()}
        self.live, self.archive = self.proxies.values()
        self._cleanup = cleanup
        self.configure()
        self._remember_rows()
        # Equal arguments give equal rows, so one dry run serves all the scenes that are alike.
        alike = (store.recipe, store.shards, store.platform.layout, store.kinds)
        if alike not in _DUE:
            _DUE[alike] = self._count_due()
        self.due = _DUE[alike]

    def configure(self, extra=None):
        through = {"live": [self.live.database], "archive_via": [self.archive.database]}
        self.store.configure(self.databases["archive"], extra, **through)

    def remember(self):
        """Takes the store as it is now for the original."""
        self._remember_rows()
        self.due = self._count_due()

    def _remember_rows(self):
        self.original = {Kind.RECORD: self.store.live_rows(Kind.RECORD)}
        self.reads = self.store.reads()

    def _count_due(self):
        return self.run(dry_run=True).totals.moved

    @cached_property
    def vistory(self):
        return self.store.platform.tables(Kind.RECORD, 0)["vistory"].as_string()

    def run(self, **parameters):
        return engine.archive(self.store, **SMALL_BATCHES | parameters)

    def run_in_background(self, **parameters):
        return self.in_background(engine.archive, **SMALL_BATCHES | parameters)

    def in_background(self, operation, **parameters):
        return self._cleanup.enter_context(engine.Background(operation, self.store, **parameters))

    def run_in_a_process(self, **parameters):
        return engine.start_archiving(self.store, **SMALL_BATCHES | parameters)

    def at(self, step, action="cut", skip=1):
        """Acts at that step, by default of the second batch. `step` is a `Step` or a name of one."""
        side, sender, pattern, following = ARCHIVE_STEPS.get(step, step)
        return self.proxies[side].on(pattern, action, sender=sender, following=following, skip=skip)

    def cut(self):
        for proxy in self.proxies.values():
            proxy.cut()

    def kill(self, process):
        """What was on its way is lost with it."""
        process.kill()
        process.wait()
        self.cut()

    def sessions(self, side, condition="true"):
        ours = "datname = current_database() AND application_name = 'archive-pipeline'"
        return query(self.databases[side], f"SELECT pid FROM pg_stat_activity WHERE {ours} AND {condition}")

    def wait_until_alone(self):
        wait_until(lambda: not any(map(self.sessions, self.databases)), "our sessions to end")

    def journal(self):
        return engine.journal(self.store)

    def archived(self):
        return self.store.archived_rows(Kind.RECORD)

    def assert_nothing_lost(self):
        self.store.assert_conserved(self.original, allow_both=True)
        assert self.store.reads() == self.reads

    def assert_archive_holds(self, revisions):
        """Each row is in exactly one place, and the archive's own counts agree."""
        self.store.assert_conserved(self.original)
        assert self.store.reads() == self.reads
        counted = f"SELECT coalesce(sum(revisions), 0) FROM {ARCHIVE_DATA_SCHEMA}.archived_count"
        assert query(self.databases["archive"], counted) == [(revisions,)]
        assert len(self.archived()) == revisions

    def assert_completed(self, report):
        """One operation did it all, and counted each row once."""
        assert report.status == "COMPLETED", report.message
        assert (report.totals.moved, report.totals.locked, report.totals.changed) == (self.due, 0, 0)
        assert report.totals.revisions == len(self.original[Kind.RECORD])
        assert [(row["status"], row["moved"]) for row in self.journal()] == [("COMPLETED", self.due)]
        self.assert_archive_holds(self.due)

    def assert_a_rerun_finishes(self, **parameters):
        report = self.run(**parameters)
        assert report.status == "COMPLETED", report.message
        self.assert_archive_holds(self.due)
        return report


def crash(server):
    server.stop("immediate")
    server.start()
