"""What format version 1 stored opens whole, and is migrated by the first write."""

from archive_pipeline_tests.support.history import in_archive, restore
from archive_pipeline_tests.support.released import released_cli

KEEP_ONE = ("--keep-single-period", 1, "--keep-multi-period", 1)


def test_the_first_write_migrates(store):
    store.configure("other")
    original = store.snapshot()
    released_cli(store, "run", *KEEP_ONE)
    assert in_archive(store, "SELECT format_version FROM {schema}.archive_marker") == [(1,)]
    assert restore(store).status == "COMPLETED"
    assert in_archive(store, "SELECT format_version FROM {schema}.archive_marker") == [(2,)]
    assert store.snapshot() == original
