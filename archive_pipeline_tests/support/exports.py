"""Runs export in the test's process, and reads its tables."""

import tempfile
from pathlib import Path

import pyarrow.parquet as pq

from archive_pipeline.operations.export.operation import Export
from archive_pipeline_tests.support.operations import perform_on


def export(store, observer=None, on_site=None, **values):
    """The `ExportOutcome`. By default its `directory` is a new one."""
    defaults = {"directory": Path(tempfile.mkdtemp(dir=store.directory), "tables"), "full_speed": True}
    return perform_on(store, Export, defaults | values, observer, on_site)


def rows_of(outcome, table="revisions"):
    assert outcome.status == "COMPLETED", outcome.headline
    return pq.read_table(outcome.directory / table).to_pylist()


def keys_in(outcome):
    return sorted((row["origin_id"], row["revision"], row["revision_id"]) for row in rows_of(outcome))


def keys_of(revisions):
    return sorted((str(row.origin_id), row.revision, str(row.id)) for row in revisions)
