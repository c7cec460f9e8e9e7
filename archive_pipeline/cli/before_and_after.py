"""The demo's outcome as tables."""

from collections.abc import Callable
from dataclasses import asdict

import typer

from archive_pipeline.archive.execution import Status
from archive_pipeline.cli.output import Output
from archive_pipeline.demo.story import Outcome
from archive_pipeline.operations.reporting.units import size

_COUNT = "{:,}".format
_MILLISECONDS = "{:.2f} ms".format
_ROWS: dict[str, tuple[str, Callable[[float], str]]] = {
    "live_revisions": ("live revisions", _COUNT),
    "archived_revisions": ("archived revisions", _COUNT),
    "live_bytes": ("live revision tables", size),
    "archive_bytes": ("archive tables", size),
    "timeline_read_ms": ("a record's timeline read", _MILLISECONDS),
    "as_of_read_ms": ("a record's as-of read", _MILLISECONDS),
}
_CAVEATS = """\
Sizes include indexes, and are after a rewrite of the live tables, which is what
`compact` does. Until then, freed space is reused but the files don't shrink.
Read times are medians with warm caches, for our SQL of the platform's reads,
taken in turns on the store and on an untouched copy. An as-of read stops at the
newest revision that fits, so it gains nothing, and can be a little slower.
"""


def show_outcome(output: Output, outcome: Outcome) -> None:
    """Exits with status 1 when a read changed, a revision is missing or the operation didn't complete."""
    before = asdict(outcome.before) | asdict(outcome.times_before)
    after = asdict(outcome.after) | asdict(outcome.times_after)
    output.table(*outcome.report.table())
    output.table(
        "",
        ("", ">before", ">after", ">change"),
        (
            (label, shown(before[name]), shown(after[name]), _change(before[name], after[name]))
            for name, (label, shown) in _ROWS.items()
        ),
    )
    output.say(_CAVEATS, style="dim")
    output.document(
        outcome.report.as_json()
        | {
            "status": Status.FAILED if outcome.faults else Status.COMPLETED,
            "before": before,
            "after": after,
            "reads_compared": outcome.reads_compared,
            "etalons_compared": outcome.etalons_compared,
            "etalons_changed": outcome.etalons_changed,
            "faults": outcome.faults,
        }
    )
    if outcome.faults:
        output.complain("\n".join(outcome.faults))
        raise typer.Exit(1)
    output.say(
        f"Compared {outcome.reads_compared:,} reads of {outcome.etalons_compared:,} etalons: all the same.\n"
        f"Live and archived revisions add up to the original {outcome.before.live_revisions:,}.",
        style="green",
    )


def _change(before: float, after: float) -> str:
    return f"{after / before - 1:+.0%}" if before else ""
