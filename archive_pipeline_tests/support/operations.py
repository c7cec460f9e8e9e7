"""Runs a declared operation in the test's process."""

from archive_pipeline.execution.driver import perform
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline_tests.support import engine


def perform_on(store, declared, values, observer=None, on_site=None, **confirmation):
    """Returns the outcome. `on_site` gets the `Session` first."""
    with Session(store.properties) as session:
        if on_site:
            on_site(session)
        return perform(declared, session, values, engine.LAUNCH, observer or Observer(), **confirmation)
