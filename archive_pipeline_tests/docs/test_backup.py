"""docs/backup.md, followed with real base backups, archived WAL and recoveries to a point in time."""

from types import SimpleNamespace

import pytest

from archive_pipeline_tests.docs.following import FIRST_RUN, PASSWORD, Page, block_with
from archive_pipeline_tests.support.cold import Directory, assert_tidy, freeze
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.external_ids import wipe
from archive_pipeline_tests.support.history import hold, purge
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

HOSTS = ("db-a", "db-b")
STEPS = ("base_backups", "copy_tier", "recover_server", "recover_tier", "show", "adopt", "erase", "check")


@pytest.fixture
def page(site, monkeypatch):
    """The page's shell blocks by name, once both servers archive their WAL."""
    with Page("docs/backup.md") as blocks:
        archive_wal = blocks.next("sql")
        steps = SimpleNamespace(**{name: blocks.next("sh") for name in STEPS})
    # The operations between the page's steps run in this process, as the same user.
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)
    site.store.cold = Directory(site.add_directory("/mnt/cold/mdm"))
    site.set_properties("com.universe.mdm.hpe.job.archive.vistory.data.cold.url=/mnt/cold/mdm")
    site.add_directory("/backup/cold")
    site.examples["$(date +%F)"] = "2026-03-01"
    for host in HOSTS:
        server = site.server(host)
        site.examples[f"/backup/{host}"] = server.sandbox.directory / "copies"
        site.shell_on(host, f"mkdir -p /backup/{host}/wal")
        site.sql(host, site.localized(archive_wal.replace("db-b", host)))
        server.stop()
        server.start()
    return steps


def archive_down_to(store, keep):
    assert archive(store, keep_single_period=keep, keep_multi_period=keep).totals.moved


def recover_server(site, page, host, moment):
    server = site.server(host)
    # A fast stop archives the last segment of WAL.
    server.stop()
    script = page.recover_server.replace("db-b", host).replace("2026-03-02 02:30:00+03", moment)
    site.shell_on(host, f'{script}rm -r "$PGDATA.old"')
    server.start()
    wait_until(lambda: query(server.database(), "SELECT WHERE NOT pg_is_in_recovery()"), "the promotion")


def without(snapshot, rows):
    gone = set(rows)
    return {kind: [row for row in of_kind if row not in gone] for kind, of_kind in snapshot.items()}


def test_the_archive_goes_back_then_is_lost_and_then_everything_goes_back(site, page):
    store = site.store
    original, original_reads = store.snapshot(), store.reads()

    # The first night ends with the backups. What the second one archives is only in the WAL.
    archive_down_to(store, 8)
    freeze(store)
    site.shell_on("db-a", page.base_backups)
    site.shell(page.copy_tier)
    backed_up_files = store.cold.files()
    archive_down_to(store, 6)
    moment, unfrozen_then = store.value("SELECT clock_timestamp()::text"), store.unfrozen_rows()
    origins = {row.origin_id for row in unfrozen_then}
    to_erase, to_hold, *_ = (each for each in store.etalons() if each.origins[0] in origins)

    # A later freeze replaces the files that the backup lists. The last run is not frozen.
    wipe(store, to_erase)
    assert purge(store, to_erase).erased
    hold(store, to_hold)
    archive_down_to(store, 4)
    freeze(store)
    archive_down_to(store, 2)
    erased = [row for row in original["record"] if row.origin_id in to_erase.origins]
    reads, left = store.reads(), without(original, erased + (lost := store.unfrozen_rows()))
    assert backed_up_files and not backed_up_files & store.cold.files()

    recover_server(site, page, "db-b", moment)
    assert store.unfrozen_rows() == unfrozen_then
    assert "is an older copy" in site.shell("archive-pipeline check", expect=2)
    assert "Nothing was changed" in site.shell(page.show)
    site.shell(page.adopt)
    assert store.archived_revisions(to_erase)
    site.shell(page.erase.replace("566412e6-2f84-5b6b-ac10-13e24c742b31", str(to_erase.id)))
    assert str(to_hold.id) in site.shell(page.check)
    assert lost and store.reads() == reads
    store.assert_conserved(left)
    assert_tidy(store)

    # With no backup, an empty database gets all that is frozen.
    frozen, left = store.frozen_rows(), without(left, store.unfrozen_rows())
    site.server("db-b").drop_database("archive")
    site.server("db-b").create_database("archive")
    site.sql("db-b", block_with(FIRST_RUN, "CREATE SCHEMA com_universe"))
    site.shell(page.adopt)
    assert str(to_hold.id) in site.shell(page.check)
    assert (store.archived_rows(), store.reads()) == (frozen, reads)
    store.assert_conserved(left)

    # All three go back to the second night, which also undoes the wipe and the purge.
    for host in HOSTS:
        recover_server(site, page, host, moment)
    site.shell(page.recover_tier)
    assert "nothing to adopt" in site.shell(page.adopt)
    assert str(to_hold.id) not in site.shell(page.check)
    assert store.reads() == original_reads
    store.assert_conserved(original)
    assert_tidy(store)
