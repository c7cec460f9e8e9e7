"""The job that checks the installation."""

from typing import Any

import dagster as dg

from archive_pipeline.defs.jobs.command_job import command_job
from archive_pipeline.defs.jobs.purposes import Purpose
from archive_pipeline.defs.resources import Installation, with_notes
from archive_pipeline.errors import Refusal
from archive_pipeline.operations import check
from archive_pipeline.reports.outcome import TextTable


@command_job(Purpose.INSPECT)
def check_installation(context: dg.OpExecutionContext, installation: Installation, _: dict[str, Any]) -> None:
    """Lists every problem that would stop an operation, and fails if there is one. It changes no data."""
    found = check.check_installation(installation.session(context))
    count = len(found.problems)
    headline = f"Found {count:,} problem{'s' * (count != 1)}." if count else check.READY
    facts = TextTable("installation", ["fact"], [[fact] for fact in found.facts])
    result = with_notes(headline, found.notes)
    installation.show(context, headline, facts, notes=found.notes, result=result)
    if found.problems:
        raise Refusal("\nProblem: ".join([headline, *found.problems]))
