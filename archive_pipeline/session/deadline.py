"""When `max_minutes` or `window` ends an operation."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.settings.window import Window


@dataclass(frozen=True)
class Deadline:
    at: datetime
    reason: str


def deadline_of(parameters: Parameters, now: datetime, clock_started: datetime) -> Deadline | None:
    deadlines = []
    if (minutes := parameters.max_minutes) is not None:
        reason = f"max_minutes ({minutes:g}) ran out. The next operation continues from here."
        deadlines.append(Deadline(clock_started + timedelta(minutes=minutes), reason))
    if window := parameters.window:
        closes = Window.parse(window).closes_at(now)
        deadlines.append(
            Deadline(closes, f"The window {window} ended. The next operation continues from here.")
            if closes
            else Deadline(now, f"It is outside the window {window}, so nothing was done.")
        )
    return min(deadlines, key=lambda deadline: deadline.at, default=None)
