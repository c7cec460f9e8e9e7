"""A text that users type to confirm what a run has shown. It is valid once, and only for what was shown.

The Launchpad remembers its last config and Re-execute repeats it, so a fixed phrase would confirm for ever.
Ours ends in a hash of what was shown and of the run that showed it. Only the job's next run accepts it.
Nothing is stored: Dagster's order of runs decides, also between two that were launched at once.
"""

import hashlib
import json
from dataclasses import dataclass

import dagster as dg

from archive_pipeline.errors import NOTHING_CHANGED, Refusal
from archive_pipeline.settings.model import OptionField

CONFIRM = OptionField(
    "confirm", "Omit it to get the listing. To erase, type the text that the listing ends with.", str
)
GOOD_FOR_SECONDS = 3600
_CODE_LENGTH = 8


@dataclass(frozen=True)
class Confirmation:
    context: dg.OpExecutionContext
    # The confirmation is typed into this field of the run config.
    field: str
    # This says what is confirmed, in words that YAML reads as plain text.
    action: str
    # This holds the details, which are hashed as JSON. The confirmation is void once any of them differs.
    subject: object

    @property
    def instruction(self) -> str:
        line = f"{self.field}: {self._text(self.context.run.run_id)}"
        return f"If you mean that, launch this job again within an hour, with this line:\n{line}"

    @property
    def rejection(self) -> str:
        return (
            f"The text in {self.field} is not valid. A confirmation is valid for one launch, the next one, "
            "and only while what it confirms is unchanged."
        )

    def require(self, typed: str | None, consequence: str) -> None:
        """Refuses, and says what to type, unless `typed` is this confirmation."""
        if not self.is_given(typed):
            rejection = f"{self.rejection} " if typed else ""
            raise Refusal(f"{rejection}{NOTHING_CHANGED}\n{consequence} {self.instruction}")

    def is_given(self, typed: str | None) -> bool:
        """Returns whether `typed` is the text that the job's previous run showed, within the last hour."""
        instance, run = self.context.instance, self.context.run
        of_this_job = dg.RunsFilter(job_name=run.job_name)
        this = instance.get_run_record_by_id(run.run_id)
        assert this
        return any(
            (typed or "").casefold().split() == self._text(previous.dagster_run.run_id).split()
            and _seconds_between(previous, this) < GOOD_FOR_SECONDS
            for previous in instance.get_run_records(of_this_job, limit=1, cursor=run.run_id)
        )

    def _text(self, shown_by_run: str) -> str:
        covered = json.dumps([shown_by_run, self.action, self.subject], default=str)
        return f"{self.action} {hashlib.sha256(covered.encode()).hexdigest()[:_CODE_LENGTH]}"


def _seconds_between(earlier: dg.RunRecord, later: dg.RunRecord) -> float:
    """Returns the time from the end of one run to the launch of another.

    Dagster's database stamps a run's creation. Its start and end are by its own host's clock, so only their
    difference can be trusted.
    """
    took = earlier.end_time - earlier.start_time if earlier.end_time and earlier.start_time else 0
    return max(0, (later.create_timestamp - earlier.create_timestamp).total_seconds() - took)
