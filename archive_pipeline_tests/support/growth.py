"""Runs rebalance in the test's process, and looks at where the archive's parts are."""

from archive_pipeline.operations.rebalance.operation import Rebalance
from archive_pipeline_tests.support.operations import perform_on
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.store import query


def rebalance(store, *, move=True, observer=None, on_site=None, **values):
    """The `RebalanceOutcome`. `on_site` gets the `Session`."""
    return perform_on(store, Rebalance, {"full_speed": True} | values, observer, on_site, confirmed=move)


def shards_on(database, table="record_vistory"):
    """Those of which the node has a table, whether that is a partition or a copy."""
    names = query(database, "SELECT tablename FROM pg_tables WHERE tablename ~ %s", [f"^{table}_p"])
    return sorted(int(name.rpartition("_p")[2]) for (name,) in names)


def rows_left_on(database, schema=ARCHIVE_DATA_SCHEMA):
    """By table, all that the node has of any shard or of the journal."""
    about_the_node = ["archive_marker", "archive_history", "moved_part", "checksum_layout", "added_column"]
    tables = "SELECT tablename FROM pg_tables WHERE schemaname = %s AND tablename <> ALL(%s)"
    counts = {
        name: query(database, f"SELECT count(*) FROM {schema}.{name}")[0][0]
        for (name,) in query(database, tables, [schema, about_the_node])
    }
    return {name: count for name, count in counts.items() if count}
