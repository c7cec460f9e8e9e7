"""When `max_minutes` or `window` ends an operation."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from archive_pipeline.settings.parameters import OperationOptions
from archive_pipeline.settings.window import Window

NEXT_ONE_CONTINUES = "The next operation continues from here."
GIVE_MORE_TIME = "Run it again, with more time."


@dataclass(frozen=True)
class Deadline:
    at: datetime
    reason: str


def deadline_of(
    options: OperationOptions, now: datetime, clock_started: datetime, advice: str = NEXT_ONE_CONTINUES
) -> Deadline | None:
    """Returns the earlier of the two deadlines, if any is set. `advice` says how to finish the work."""
    deadlines = []
    if (minutes := options.max_minutes) is not None:
        reason = f"max_minutes ({minutes:g}) ran out. {advice}"
        deadlines.append(Deadline(clock_started + timedelta(minutes=minutes), reason))
    if window := options.window:
        closes = Window.parse(window).closes_at(now)
        deadlines.append(
            Deadline(closes, f"The window {window} ended. {advice}")
            if closes
            else Deadline(now, f"It is outside the window {window}, so nothing was done.")
        )
    return min(deadlines, key=lambda deadline: deadline.at, default=None)
