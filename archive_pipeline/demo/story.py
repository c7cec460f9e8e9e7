"""The demo: measure a store, archive it with the real job, measure again, and compare every read."""

from dataclasses import dataclass

from psycopg import sql

from archive_pipeline.defs.in_process import archive_in_process
from archive_pipeline.demo.installation import Installation
from archive_pipeline.demo.reads import ReadTimes, compare_read_times, fingerprint
from archive_pipeline.demo.server import EmbeddedDatabase
from archive_pipeline.demo.store import PlatformStore
from archive_pipeline.engine.observer import Observer
from archive_pipeline.engine.report import Report
from archive_pipeline.engine.session import Session
from archive_pipeline.journal.executions import Status
from archive_pipeline.settings.parameters import Parameters

_COUNT = sql.SQL("SELECT count(*) FROM {}")
_VISTORY_TABLES = """
    SELECT nspname, relname, pg_total_relation_size(pg_class.oid)
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relkind = 'r' AND relname ~ '_vistory_p[0-9]+$'
"""


@dataclass(frozen=True)
class Volume:
    """Bytes are those of the vistory tables, with their indexes."""

    live_revisions: int
    live_bytes: int
    archived_revisions: int
    archive_bytes: int


@dataclass(frozen=True)
class DemoOutcome:
    report: Report
    before: Volume
    after: Volume
    times_before: ReadTimes
    times_after: ReadTimes
    reads_compared: int
    etalons_compared: int
    # Those of which some read gave another answer.
    etalons_changed: list[str]

    @property
    def faults(self) -> list[str]:
        faults = []
        if self.report.status is not Status.COMPLETED:
            faults.append(self.report.headline)
        if changed := self.etalons_changed:
            share = f"{len(changed):,} of {self.etalons_compared:,}"
            faults.append(f"Reads changed for {share} etalons, such as {changed[0]}.")
        if (total := self.after.live_revisions + self.after.archived_revisions) != self.before.live_revisions:
            faults.append(
                f"The store had {self.before.live_revisions:,} revisions, "
                f"but it and the archive now hold {total:,}."
            )
        return faults


def archive_and_compare(installation: Installation, observer: Observer) -> DemoOutcome:
    observer.notice("Reading every etalon, on every date where an answer changes")
    reads = fingerprint(installation.store)
    before = measure_volume(installation)
    (node,) = installation.store.nodes
    untouched = installation.server.create_database("untouched", template=node.name)

    parameters = Parameters(operation_id="demo")
    observer.notice(
        f"Archiving with the Dagster job, keeping {parameters.keep_single_period} revisions an etalon"
    )
    with Session(installation.properties) as session:
        report = archive_in_process(session, parameters, observer)

    observer.notice("Rewriting the live tables, and reading everything again")
    _rewrite(installation.store)
    changed = [f"{kind} {etalon}" for kind, etalon in reads.changed(fingerprint(installation.store))]
    after = measure_volume(installation)
    times = compare_read_times(installation.store, untouched)
    return DemoOutcome(report, before, after, *times, reads.reads, len(reads.etalons), changed)


def _rewrite(store: PlatformStore) -> None:
    """A plain vacuum makes the freed space reusable, but leaves the files as large as they were."""
    tables = sql.SQL(", ").join(store.tables(kind)["vistory"] for kind in store.kinds)
    for node in store.nodes:
        with node.connect() as connection:
            connection.execute(sql.SQL("VACUUM (FULL, ANALYZE) {}").format(tables))


def measure_volume(installation: Installation) -> Volume:
    (node,) = installation.store.nodes
    return Volume(*_revisions_and_bytes(node), *_revisions_and_bytes(installation.archive))


def _revisions_and_bytes(database: EmbeddedDatabase) -> tuple[int, int]:
    revisions = total_bytes = 0
    with database.connect() as connection:
        for schema, table, table_bytes in connection.execute(_VISTORY_TABLES).fetchall():
            ((count,),) = connection.execute(_COUNT.format(sql.Identifier(schema, table)))
            revisions += count
            total_bytes += table_bytes
    return revisions, total_bytes
