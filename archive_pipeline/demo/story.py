"""The demo: measure a store, archive it with the real job, measure again, and compare every read."""

from dataclasses import dataclass

from psycopg import sql

from archive_pipeline.archive.execution import Status
from archive_pipeline.defs.in_process import archive_in_process
from archive_pipeline.demo.fingerprint import fingerprint
from archive_pipeline.demo.installation import Installation
from archive_pipeline.demo.platform_store import PlatformStore
from archive_pipeline.demo.read_times import ReadTimes, compare_read_times
from archive_pipeline.demo.volume import Volume, measure_volume
from archive_pipeline.operations.reporting.observer import Observer
from archive_pipeline.operations.reporting.report import Report
from archive_pipeline.operations.site import Site
from archive_pipeline.settings.parameters import Parameters


@dataclass(frozen=True)
class Outcome:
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


def archive_and_compare(installation: Installation, observer: Observer) -> Outcome:
    observer.notice("Reading every etalon, on every date where an answer changes")
    reads = fingerprint(installation.store)
    before = measure_volume(installation)
    (node,) = installation.store.nodes
    untouched = installation.server.create_database("untouched", template=node.name)

    parameters = Parameters(operation_id="demo")
    observer.notice(
        f"Archiving with the Dagster job, keeping {parameters.keep_single_period} revisions an etalon"
    )
    with Site(installation.properties) as site:
        report = archive_in_process(site, parameters, observer)

    observer.notice("Rewriting the live tables, and reading everything again")
    _rewrite(installation.store)
    changed = [f"{kind} {etalon}" for kind, etalon in reads.changed(fingerprint(installation.store))]
    after = measure_volume(installation)
    times = compare_read_times(installation.store, untouched)
    return Outcome(report, before, after, *times, reads.reads, len(reads.etalons), changed)


def _rewrite(store: PlatformStore) -> None:
    """A plain vacuum makes the freed space reusable, but leaves the files as large as they were."""
    tables = sql.SQL(", ").join(store.tables(kind)["vistory"] for kind in store.kinds)
    for node in store.nodes:
        with node.connect() as connection:
            connection.execute(sql.SQL("VACUUM (FULL, ANALYZE) {}").format(tables))
