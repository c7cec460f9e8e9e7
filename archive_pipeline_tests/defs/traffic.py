"""Slows the archive down, so that a test can watch and act while operations run."""

from archive_pipeline_tests.defs.web import PATIENCE
from archive_pipeline_tests.support.engine import EAGER, archive, journal
from archive_pipeline_tests.support.waiting import wait_until

ONE_AT_A_TIME = EAGER | {"etalon_block_size": 1, "archive_relations": False, "archive_classifications": False}
_BATCHES_IN_FLIGHT = """
    SELECT count(DISTINCT pid) FROM pg_locks JOIN pg_class ON oid = relation
    WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND relnamespace = 'org_unidata_mdm_data'::regnamespace AND mode = 'RowExclusiveLock'"""


def slow_down(store, seconds):
    """Each batch of records then sleeps so long in the archive, with its live rows locked."""
    archive(store, keep_single_period=1000, keep_multi_period=1000)
    store.query(f"""
        CREATE FUNCTION nap() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_sleep({seconds}); RETURN NULL; END'""")
    table = store.archive_table().as_string().removesuffix('"')
    for shard in range(store.shards):
        store.query(f'CREATE TRIGGER nap AFTER INSERT ON {table}_p{shard}" EXECUTE FUNCTION nap()')


def naps(store):
    return store.value(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"
    )


def running(store):
    return [each for each in journal(store) if each["status"] == "STARTED"]


def assert_limit_holds(store, limit, operations):
    """Watches the batches in flight until they have reached the limit and each operation has had turns."""
    wait_until(lambda: len(running(store)) == operations, **PATIENCE)
    connection, seen = store.connect(), set()
    counts = [{each["moved"]} for each in running(store)]

    def watched_enough():
        seen.update(connection.execute(_BATCHES_IN_FLIGHT).fetchone()[0] for _ in range(20))
        for moved, execution in zip(counts, running(store), strict=True):
            moved.add(execution["moved"])
        return limit in seen and all(len(moved) > 3 for moved in counts)

    wait_until(watched_enough, timeout=120, interval=0.1)
    assert max(seen) == limit


def three_operations(web, store):
    """Two from the UI and one from the command line, each on a shard of its own."""
    runs = [web.launch("archive_revisions", ONE_AT_A_TIME | {"shards": shard}) for shard in (0, 1)]
    flags = ["--shards", "2", "--etalon-block-size", "1", "--keep-single-period", "1", "--no-vacuum"]
    return runs, store.start_cli("run", *flags)
