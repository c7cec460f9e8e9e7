"""No setting outlives its statement, even on a pooler's one server connection."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg import sql

from archive_pipeline.errors import ArchivePipelineError
from archive_pipeline.postgres.libpq import run_maintenance
from archive_pipeline.session.session import Session
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

VACUUM = sql.SQL("VACUUM {}").format(sql.Identifier("org_unidata_mdm_data", "record_vistory_p0"))
SETTINGS = {"vacuum_cost_delay": "7ms", "lock_timeout": "5min"}
IN_SESSION = "SELECT name FROM pg_settings WHERE source = 'session' AND name ~ 'vacuum|timeout|messages'"
WAITING = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


@pytest.mark.system_programs
@pytest.mark.parametrize("ending", ["finishes", "is stopped", "pg_cancel_backend", "pg_terminate_backend"])
def test_no_setting_is_left_behind(empty_store, make_pgbouncer, ending):
    store = empty_store
    pooled = make_pgbouncer(store.nodes[0], default_pool_size=1).database
    blocker = store.begin()
    blocker.execute("record", 0, "LOCK {vistory} IN SHARE MODE")

    with ThreadPoolExecutor(1) as thread, Session(store.configure(None, live=[pooled])) as session:
        vacuum = thread.submit(run_maintenance, session.store.home, VACUUM, SETTINGS)
        [(pid,)] = wait_until(lambda: store.query(WAITING))
        if ending == "finishes":
            blocker.rollback()
            assert vacuum.result(60) == []
        else:
            session.stop.request("Enough.") if ending == "is stopped" else store.query(
                f"SELECT {ending}({pid})"
            )
            assert isinstance(vacuum.exception(60), ArchivePipelineError)
            wait_until(lambda: not store.query(WAITING))
        assert query(pooled, IN_SESSION) == []
