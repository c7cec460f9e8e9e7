"""`pause` and `resume` in the test's process."""

from archive_pipeline.gate.pause import current_pause
from archive_pipeline.journal.executions import Launch
from archive_pipeline.operations import pause as pausing
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session


def pause(store, until=None, reason=None, observer=None, on_site=None):
    with Session(store.properties) as session:
        if on_site:
            on_site(session)
        return pausing.pause(session, until, Launch("tester", reason=reason), observer or Observer())


def resume(store):
    with Session(store.properties) as session:
        return pausing.resume(session, Observer())


def pause_of(store):
    with Session(store.properties) as session:
        return current_pause(session)
