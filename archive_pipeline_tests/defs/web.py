"""A running deployment, driven through the GraphQL API that its UI uses."""

import json
import zlib
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.request import ProxyHandler, Request, build_opener

from dagster import DagsterRunStatus, RunsFilter
from dagster._core.scheduler.instigation import InstigatorStatus, TickStatus
from psycopg import sql

from archive_pipeline.demo.sandbox import free_port
from archive_pipeline.demo.ui import LOCATION, deployment
from archive_pipeline_tests.support.pgbouncer import PgBouncer, find_pgbouncer
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

REPOSITORY = {"repositoryLocationName": LOCATION, "repositoryName": "__repository__"}
PATIENCE = {"timeout": 180, "interval": 0.3}
# The default of 5 seconds would only make the tests wait.
QUICK_QUEUE = {
    "run_coordinator": {
        "module": "dagster",
        "class": "QueuedRunCoordinator",
        "config": {"dequeue_interval_seconds": 1},
    }
}
# A client keeps its server connection for as long as it stays connected, as it would with no pooler.
SESSION_POOL = {
    "pool_mode": "session",
    "default_pool_size": 100,
    "max_client_conn": 200,
    "server_round_robin": 0,
    "auth_type": "plain",
    "ignore_startup_parameters": "extra_float_digits",
    "log_connections": 0,
    "log_disconnections": 0,
}


@contextmanager
def _pooled(server):
    """Yields the server for Dagster's storage, behind PgBouncer if the machine has that.

    Dagster connects anew for each query, and so many new backends would take a third of these tests' CPU.
    """
    if not find_pgbouncer():
        yield server
        return
    with PgBouncer(server.database(), SESSION_POOL) as pooler:
        yield SimpleNamespace(create_database=lambda name: pooler.route(server.create_database(name)))


@contextmanager
def serving(directory, server, **options):
    """A `Web` whose backend.properties, in `directory`, doesn't exist until it is told to `use` a store."""
    with (
        _pooled(server) as storage,
        deployment(directory / "backend.properties", storage, free_port(), **options) as dagster,
    ):
        wait_until(lambda: dagster.processes.check() or dagster.answers(), **PATIENCE)
        with dagster.instance() as instance:
            yield Web(dagster, instance, directory)


class Web:
    def __init__(self, dagster, instance, directory):
        self.dagster, self.instance, self.directory = dagster, instance, directory

    @contextmanager
    def use(self, store, **configuration):
        store.directory, store.properties = self.directory, self.directory / "backend.properties"
        store.configure(**configuration)
        try:
            yield store
        finally:
            store.properties.unlink()
            for run in self.instance.get_runs():
                if not run.is_finished:
                    self.instance.report_run_canceled(run)

    def ask(self, text, **variables):
        body = json.dumps({"query": text, "variables": variables}).encode()
        request = Request(f"{self.dagster.url}/graphql", body, {"Content-Type": "application/json"})
        with build_opener(ProxyHandler({})).open(request) as response:
            answer = json.load(response)
        assert "errors" not in answer, answer
        return next(iter(answer["data"].values()))

    def launch(self, job, config):
        answer = self.ask(
            """mutation($run: ExecutionParams!) { launchRun(executionParams: $run) {
                 __typename ... on LaunchRunSuccess { run { id } } ... on Error { message } } }""",
            run={"selector": REPOSITORY | {"jobName": job}, "runConfigData": config},
        )
        assert "run" in answer, answer
        return answer["run"]["id"]

    def backfill(self, asset, partitions, config):
        answer = self.ask(
            """mutation($it: LaunchBackfillParams!) { launchPartitionBackfill(backfillParams: $it) {
                 __typename ... on LaunchBackfillSuccess { backfillId } ... on Error { message } } }""",
            it={
                "assetSelection": [{"path": [asset]}],
                "partitionNames": partitions,
                "runConfigData": {"ops": {asset: {"config": config}}},
            },
        )
        assert "backfillId" in answer, answer
        return answer["backfillId"]

    def terminate(self, run_id):
        self.ask("mutation($id: String!) { terminateRun(runId: $id) { __typename } }", id=run_id)

    def switch_on(self, kind, name):
        """`kind` is Schedule or Sensor."""
        text = (
            f"mutation($it: {kind}Selector!) {{ start{kind}({kind.lower()}Selector: $it) {{ __typename }} }}"
        )
        answer = self.ask(text, it=REPOSITORY | {f"{kind.lower()}Name": name})
        assert "Error" not in answer["__typename"]

    def switch_off(self, *names):
        """Returns once no tick of theirs is under way."""
        for state in self.instance.all_instigator_state():
            if state.instigator_name in names:
                self.instance.update_instigator_state(state.with_status(InstigatorStatus.STOPPED))
                ids = (state.instigator_origin_id, state.selector_id)
                wait_until(lambda ids=ids: not self.instance.get_ticks(*ids, statuses=[TickStatus.STARTED]))

    def hurry(self, sensor):
        """Makes the sensor's next tick due now."""
        for state in self.instance.all_instigator_state():
            if state.instigator_name == sensor and (data := state.instigator_data):
                due = data._replace(last_tick_timestamp=None, last_tick_start_timestamp=None)
                self.instance.update_instigator_state(state.with_data(due))

    def status(self, run_id):
        return self.instance.get_run_by_id(run_id).status

    def wait_for(self, run_id, status=DagsterRunStatus.SUCCESS):
        def settled():
            run = self.instance.get_run_by_id(run_id)
            return run.status is status or run.is_finished

        wait_until(settled, **PATIENCE)
        log = [entry.message for entry in self.instance.all_logs(run_id)]
        assert self.status(run_id) is status, log[-5:]

    def everything_stored(self):
        """Every value in Dagster's database, snapshots unpacked, and every file of its programs."""
        stored, storage = [], self.dagster.storage
        for (table,) in query(storage, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
            for row in query(storage, sql.SQL("TABLE {}").format(sql.Identifier(table))):
                stored += [zlib.decompress(x) if isinstance(x, bytes) else str(x).encode() for x in row]
        files = filter(Path.is_file, self.dagster.processes.directory.rglob("*"))
        return b"\n".join([*stored, *map(Path.read_bytes, files)])

    def runs(self, tags):
        return self.instance.get_runs(RunsFilter(tags=tags))
