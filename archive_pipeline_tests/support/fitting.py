"""Forecasts and compactions in the test's process, and an observer that remembers."""

from archive_pipeline.operations.compact.compact import plan, rewrite
from archive_pipeline.operations.forecast.survey import survey
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import parse_parameters
from archive_pipeline_tests.support.engine import LAUNCH


class Listener(Observer):
    def __init__(self):
        self.notices = []

    def notice(self, text):
        self.notices.append(text)

    def heard(self, words):
        return [text for text in self.notices if words in text]


def forecast(store, sample=1, **parameters):
    with Session(store.properties) as session:
        return survey(session, parse_parameters(parameters), Observer(), sample)


def compact(
    store, *, allow_locks=False, despite_standbys=False, observer=None, after_start=None, **parameters
):
    """The `Compaction`. `after_start` gets the `Session` once the plan is made."""
    observer, parameters = observer or Observer(), parse_parameters(parameters)
    allowed = {"allow_locks": allow_locks, "allow_standby_conflicts": despite_standbys}
    with Session(store.properties) as session:
        candidates = plan(session, parameters, observer, **allowed)
        if after_start:
            after_start(session)
        return rewrite(session, candidates, parameters, LAUNCH, observer, **allowed)
