"""As one more code location of a deployment whose dagster.yaml knows nothing of us."""

import pytest
from dagster import DagsterRunStatus

from archive_pipeline.defs.assets.partitions import REGISTRIES
from archive_pipeline.defs.names import POOL
from archive_pipeline_tests.defs.traffic import assert_limit_holds, slow_down, three_operations
from archive_pipeline_tests.defs.web import PATIENCE, QUICK_QUEUE, serving
from archive_pipeline_tests.support.engine import journal
from archive_pipeline_tests.support.waiting import wait_until

# Pools limit ops and not runs, and nothing monitors runs.
THEIR_SETTINGS = {
    "telemetry": {"enabled": False},
    "concurrency": {"pools": {"default_limit": 7}},
} | QUICK_QUEUE
THEIR_CODE = """
from dagster import Definitions, asset

@asset(pool="warehouse")
def sales():
    return 1

defs = Definitions(assets=[sales])
"""


@pytest.mark.slow
def test_everything_works_and_the_limits_hold(server, make_store, tmp_path):
    store = make_store(etalons=900, revisions=4, shards=3, kinds=("record",))
    (tmp_path / "theirs.py").write_text(THEIR_CODE)
    theirs = {"python_file": {"relative_path": str(tmp_path / "theirs.py"), "location_name": "theirs"}}
    with (
        serving(tmp_path, server, settings=THEIR_SETTINGS, other_locations=(theirs,)) as web,
        web.use(store, extra={"data.threads": 2, "data.threads.cluster": 3}),
    ):
        assets = {each["assetKey"]["path"][0] for each in web.ask("{ assetNodes { assetKey { path } } }")}
        assert {"sales", "record_archive"} <= assets
        slow_down(store, 0.25)
        runs, command = three_operations(web, store)
        assert_limit_holds(store, 2, operations=3)

        web.terminate(runs[0])
        web.wait_for(runs[0], DagsterRunStatus.CANCELED)
        store.query(
            "CREATE OR REPLACE FUNCTION nap() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'"
        )
        web.wait_for(runs[1])
        command.finish(expect=0)

        assert sorted(each["status"] for each in journal(store)[1:]) == ["COMPLETED", "COMPLETED", "STOPPED"]
        assert "person" in web.instance.get_dynamic_partitions(REGISTRIES)
        pool = web.instance.event_log_storage.get_concurrency_info
        wait_until(lambda: pool(POOL).slot_count == 3, **PATIENCE)
        assert not pool(POOL).active_slot_count
