"""The command `forecast`."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from archive_pipeline.errors import Refusal
from archive_pipeline.execution.operation import Effect, Operation
from archive_pipeline.operations.forecast.figures import ForecastFigures
from archive_pipeline.operations.forecast.report import example_of, tables
from archive_pipeline.operations.forecast.survey import survey
from archive_pipeline.reports.outcome import Outcome, TextTable
from archive_pipeline.selection.scopes import Selection, select
from archive_pipeline.settings.model import Flag, Untyped, as_flags, parsed_by
from archive_pipeline.settings.parameters import OperationOptions, Parameters, ProtectionOptions, ScopeOptions

_SMALLEST_SAMPLE = 0.0001
_TIME_LIMITS = {"max_minutes": None, "window": None}


def _fraction(value: object) -> float:
    number = str(value).strip()
    with suppress(ValueError):
        fraction = float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
        if _SMALLEST_SAMPLE <= fraction <= 1:
            return fraction
    raise Refusal(f"it must be a fraction from {_SMALLEST_SAMPLE} to 1, like 0.05 or 5%, not {str(value)!r}.")


class ForecastOptions(ScopeOptions, ProtectionOptions, OperationOptions):
    sample: Annotated[float | None, parsed_by(_fraction), Untyped(), Flag(metavar="FRACTION")] = Field(
        default=None,
        description="Estimate from this fraction of the blocks, such as 0.05 or 5%. All of them if omitted.",
    )


@dataclass(kw_only=True)
class ForecastOutcome(Outcome):
    # It is None unless the whole pass was made: the figures of a part would mislead.
    figures: ForecastFigures | None = None

    @property
    def summary(self) -> str:
        if self.figures:
            return self.figures.headline
        return "The forecast was not finished, so it has no figures."

    @property
    def next_step(self) -> str:
        if self.figures and (example := example_of(self.figures)):
            return f"{example.introduction}\n  archive-pipeline run {as_flags(example.parameters)}"
        return ""

    def tables(self) -> list[TextTable]:
        return tables(self.figures) if self.figures else []

    def page(self) -> str | None:
        # Importing the templates takes time.
        from archive_pipeline.operations.forecast.page import page

        return page(self.figures) if self.figures else None

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | (self.figures.as_json() if self.figures else {})


class Forecast(Operation[ForecastOptions, Selection, ForecastOutcome]):
    """Show what each keep would free, per scope.

    It makes one read-only pass.
    """

    # Its job shows a chart, so defs/jobs/forecast.py defines that.
    name = "forecast"
    options_model = ForecastOptions
    effect = Effect.READS
    activity = preview_activity = "Reading"
    after_deadline = "A forecast always starts from the beginning, so give it more time, or a smaller sample."
    has_page = True

    def new_outcome(self) -> ForecastOutcome:
        return ForecastOutcome()

    def plan(self) -> Selection:
        options = self.options
        return select(self.session, options.kinds, options.shards, options.registries, options.classifiers)

    def preview(self, plan: Selection) -> None:
        # The figures offer these parameters for a run, which has time limits of its own.
        parameters = Parameters.of(self.options).model_copy(update=_TIME_LIMITS)
        figures = survey(self.throttle, parameters, plan, self.session.now(), self.options.sample or 1)
        self.outcome.figures = figures
        self.outcome.notes += figures.notes
