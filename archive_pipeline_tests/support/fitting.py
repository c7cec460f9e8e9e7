"""Forecasts and compactions in the test's process, and an observer that remembers."""

from archive_pipeline.operations.compact.operation import Compact
from archive_pipeline.operations.forecast.operation import Forecast
from archive_pipeline.session.observer import Observer
from archive_pipeline_tests.support.operations import perform_on


class Listener(Observer):
    def __init__(self):
        self.notices = []

    def notice(self, text):
        self.notices.append(text)

    def heard(self, words):
        return [text for text in self.notices if words in text]


def forecast(store, sample=1, observer=None, **values):
    """The `ForecastFigures`."""
    outcome = perform_on(store, Forecast, {"sample": sample} | values, observer)
    assert outcome.figures, outcome.headline
    return outcome.figures


def compact(store, *, despite_standbys=False, observer=None, after_start=None, **values):
    """The `CompactOutcome`. `after_start` gets the `Session`."""
    values = {"allow_standby_conflicts": despite_standbys} | values
    return perform_on(store, Compact, values, observer, after_start)
