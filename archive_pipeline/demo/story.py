"""The demo: archive and freeze a store with the real commands, compare every read, and restore it."""

from dataclasses import dataclass

from psycopg import sql

from archive_pipeline.defs.in_process import archive_in_process
from archive_pipeline.demo.installation import DemoInstallation
from archive_pipeline.demo.reads import ReadTimes, compare_read_times, fingerprint
from archive_pipeline.demo.server import EmbeddedDatabase
from archive_pipeline.demo.store import PlatformStore
from archive_pipeline.demo.volume import in_database, in_directory
from archive_pipeline.execution.driver import perform
from archive_pipeline.journal.executions import Launch, Status
from archive_pipeline.operations.freeze.operation import Freeze
from archive_pipeline.operations.restore.operation import Restore
from archive_pipeline.reports.report import Report
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session, this_user
from archive_pipeline.settings.parameters import Parameters

_DIGEST = sql.SQL("SELECT count(*), sum(hash_record_extended(v, 0)) FROM {vistory} v")


@dataclass(frozen=True)
class Volume:
    """The revisions and bytes in each place. Bytes count all tables with their indexes, and all files."""

    live_revisions: int
    # The revisions in both tiers, and those of them that are in the files.
    archived_revisions: int
    frozen_revisions: int
    live_bytes: int
    archive_bytes: int
    cold_bytes: int
    total_bytes: int


@dataclass(frozen=True)
class DemoOutcome:
    report: Report
    # The headlines of the operations that did not complete.
    unfinished: list[str]
    before: Volume
    archived: Volume
    # The volume once the archive is frozen.
    after: Volume
    times_before: ReadTimes
    times_after: ReadTimes
    reads_compared: int
    etalons_compared: int
    # The etalons for which some read gave another answer.
    etalons_changed: list[str]
    # Whether the restore left the live revisions as they were at first, in every column.
    restored_exactly: bool

    @property
    def faults(self) -> list[str]:
        faults = list(self.unfinished)
        if changed := self.etalons_changed:
            share = f"{len(changed):,} of {self.etalons_compared:,}"
            faults.append(f"Reads changed for {share} etalons, such as {changed[0]}.")
        if (total := self.after.live_revisions + self.after.archived_revisions) != self.before.live_revisions:
            faults.append(
                f"The store had {self.before.live_revisions:,} revisions, "
                f"but it and the archive now hold {total:,}."
            )
        if left := self.after.archived_revisions - self.after.frozen_revisions:
            faults.append(f"After the freeze, {left:,} revisions are still in PostgreSQL.")
        if not self.restored_exactly:
            faults.append("After the restore, the live revisions are not those that the store began with.")
        return faults


@dataclass(frozen=True)
class _Stage(Observer):
    """Shows one operation's progress as a stretch of the whole demo's."""

    whole: Observer
    start: float
    end: float

    def progress(self, fraction: float, activity: str) -> None:
        self.whole.progress(self.start + fraction * (self.end - self.start), activity)

    def notice(self, text: str) -> None:
        self.whole.notice(text)


def archive_and_compare(installation: DemoInstallation, observer: Observer) -> DemoOutcome:
    store, launch = installation.store, Launch(this_user())
    observer.notice("Reading every etalon, on every date where an answer changes")
    reads = fingerprint(store)
    before = _measure_volume(installation)
    (node,) = store.nodes
    untouched = installation.server.create_database("untouched", template=node.name)

    parameters = Parameters(operation_id="demo")
    observer.notice(
        f"Archiving with the Dagster job, keeping {parameters.keep_single_period} revisions an etalon"
    )
    with Session(installation.properties) as session:
        report = archive_in_process(session, parameters, _Stage(observer, 0, 0.2))
    observer.notice("Rewriting the live tables")
    _rewrite(store, node)
    archived = _measure_volume(installation)

    observer.notice("Freezing the archive into Parquet files")
    with Session(installation.properties) as session:
        frozen = perform(Freeze, session, {"older_than_days": 0}, launch, _Stage(observer, 0.2, 0.4))
    after = _measure_volume(installation)

    observer.notice("Reading everything again")
    changed = [f"{kind} {etalon}" for kind, etalon in reads.changed(fingerprint(store))]
    times_before, times_after = compare_read_times(store, untouched)

    observer.notice("Restoring everything from the files")
    with Session(installation.properties) as session:
        restored = perform(Restore, session, {"all": True}, launch, _Stage(observer, 0.6, 1))
    return DemoOutcome(
        report=report,
        unfinished=[end.headline for end in (report, frozen, restored) if end.status is not Status.COMPLETED],
        before=before,
        archived=archived,
        after=after,
        times_before=times_before,
        times_after=times_after,
        reads_compared=reads.reads,
        etalons_compared=len(reads.etalons),
        etalons_changed=changed,
        restored_exactly=_digests(store, node) == _digests(store, untouched),
    )


def _rewrite(store: PlatformStore, node: EmbeddedDatabase) -> None:
    """Runs VACUUM FULL, since a plain vacuum would leave the files as large as they were."""
    tables = sql.SQL(", ").join(store.tables(kind)["vistory"] for kind in store.kinds)
    with node.connect() as connection:
        connection.execute(sql.SQL("VACUUM (FULL, ANALYZE) {}").format(tables))


def _measure_volume(installation: DemoInstallation) -> Volume:
    (node,) = installation.store.nodes
    live, archive = in_database(node), in_database(installation.archive)
    cold = in_directory(installation.cold)
    return Volume(
        live_revisions=live.revisions,
        archived_revisions=archive.revisions + cold.revisions,
        frozen_revisions=cold.revisions,
        live_bytes=live.bytes,
        archive_bytes=archive.bytes,
        cold_bytes=cold.bytes,
        total_bytes=live.bytes + archive.bytes + cold.bytes,
    )


def _digests(store: PlatformStore, database: EmbeddedDatabase) -> list[object]:
    """Returns a count and a hash of each kind's revisions.

    An enum is hashed by its oid, so the result is comparable only between a database and its copy.
    """
    with database.connect() as connection:
        return [connection.execute(_DIGEST.format(**store.tables(kind))).fetchone() for kind in store.kinds]
