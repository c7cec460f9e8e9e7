"""Runs an archive operation in the test's process, without Dagster, which saves a second a test."""

import json
import sys
import threading
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

from archive_pipeline.errors import ArchivePipelineError
from archive_pipeline.journal.executions import Launch
from archive_pipeline.operations.run.plan import start_operation
from archive_pipeline.operations.run.runner import PassRunner
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

EAGER = {"keep_single_period": 1, "keep_multi_period": 1, "vacuum": False}
LAUNCH = Launch("tester")


def archive(store, *, observer=None, after_start=None, **parameters):
    """The `Report`. By default it keeps 1 and does not vacuum. `after_start` gets the `Session`."""
    with Session(store.properties) as session:
        plan = start_operation(session, Parameters.parse(EAGER | parameters), LAUNCH, observer=observer)
        if after_start:
            after_start(session)
        runner = PassRunner(session)
        runner.take_all(plan)
        try:
            return runner.finish(plan, [runner.run(work, observer or Observer()) for work in plan.passes])
        finally:
            runner.finish_if_cut_short(plan)


def start_archiving(store, **parameters):
    """The same in a process of its own, as a `Command` that the test may kill."""
    return store.start_cli("-m", __name__, json.dumps(parameters), program=sys.executable)


class Background:
    """`Background(archive, store, …)` runs it on a thread. The end of its `with` block stops it.

    `session_by` is the operation's parameter for a function that gets the `Session`.
    """

    def __init__(self, operation, store, session_by="after_start", **parameters):
        self.session = None
        self._outcome = Future()

        def work():
            try:
                parameters[session_by] = lambda session: setattr(self, "session", session)
                self._outcome.set_result(operation(store, **parameters))
            except BaseException as error:
                self._outcome.set_exception(error)

        threading.Thread(target=work, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        self._outcome.exception(60)

    def done(self):
        return self._outcome.done()

    def stop(self):
        wait_until(lambda: self.session or self.done(), "the operation to start")
        if self.session:
            self.session.stop.request("Stopped by the test.")

    def report(self, timeout=120):
        return self._outcome.result(timeout)


def journal(store, database=None):
    """The journal's rows as dicts, oldest first."""
    database = database or (store.archive_nodes or store.nodes)[0]
    statement = (
        f"SELECT to_jsonb(e) FROM {ARCHIVE_DATA_SCHEMA}.batch_job_execution e ORDER BY job_execution_id"
    )
    return [row for (row,) in query(database, statement)]


if __name__ == "__main__":
    try:
        outcome = archive(SimpleNamespace(properties=Path("backend.properties")), **json.loads(sys.argv[1]))
    except ArchivePipelineError as expected:
        print(expected, file=sys.stderr)
        sys.exit(expected.exit_status)
    print(json.dumps(outcome.as_json()))
    sys.exit(outcome.status == "FAILED")
