"""Runs an archive operation in the test's process, without Dagster, which saves a second a test."""

from archive_pipeline.archive.execution import Launch
from archive_pipeline.operations.archiving.finish import finish
from archive_pipeline.operations.archiving.passes import Crew
from archive_pipeline.operations.archiving.start import start
from archive_pipeline.operations.observer import Observer
from archive_pipeline.operations.site import Site
from archive_pipeline.settings.parameters import parse_parameters
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.store import query

EAGER = {"keep_single_period": 1, "keep_multi_period": 1, "vacuum": False}
LAUNCH = Launch("tester")


def archive(store, *, observer=None, after_start=None, **parameters):
    """The `Report`. Unless told otherwise it keeps 1 and does not vacuum. `after_start` gets the `Site`."""
    with Site(store.properties) as site:
        plan = start(site, parse_parameters(EAGER | parameters), LAUNCH)
        if after_start:
            after_start(site)
        crew = Crew(site)
        return finish(site, plan, [crew.run(work, observer or Observer()) for work in plan.passes])


def journal(store, database=None):
    """The journal's rows as dicts, oldest first."""
    database = database or (store.archive_nodes or store.nodes)[0]
    statement = (
        f"SELECT to_jsonb(e) FROM {ARCHIVE_DATA_SCHEMA}.batch_job_execution e ORDER BY job_execution_id"
    )
    return [row for (row,) in query(database, statement)]
