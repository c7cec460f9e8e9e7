"""The pages of the status and the report, and the metrics."""

from http import HTTPStatus

from archive_pipeline.archive.holdings import Tier
from archive_pipeline.errors import Refusal
from archive_pipeline.kinds import Kind
from archive_pipeline.operations import report as reporting
from archive_pipeline.operations.report import page
from archive_pipeline.operations.status import latest_executions, wording
from archive_pipeline.operations.status.metrics import exposition
from archive_pipeline.operations.status.overview import Section, read_overview
from archive_pipeline.session.session import Session
from archive_pipeline.web.views import Page, Visit

_EXECUTIONS_SHOWN = 20
_EDITS_SHOWN = 10


def status(visit: Visit) -> Page:
    session = visit.session
    overview, executions, edits, waits = read_overview(session), [], [], {}
    if overview.activity:
        executions = latest_executions(session.archive.journal, _EXECUTIONS_SHOWN, edits=False)
        edits = latest_executions(session.archive.journal, _EDITS_SHOWN, edits=True)
        waits = overview.activity.waits
    context = {
        "overview": overview,
        "knows_pause": Section.PAUSE not in overview.problems,
        "executions": executions,
        "edits": edits,
        "waits": waits,
        "wording": wording,
        "kinds": list(Kind),
        "tiers": list(Tier),
    }
    return Page("status.html", context)


def report(visit: Visit) -> Page:
    """Shows the report since a date. By default that is the start of this month, a year ago."""
    today = visit.session.archive.journal.clock.now().astimezone()
    default = f"{today.year - 1}-{today.month:02}-01"
    since, mistakes = visit.values.get("since", default), []
    try:
        options = reporting.ReportOptions.parse({"since": since})
    except Refusal:
        options, mistakes = reporting.ReportOptions.parse({"since": default}), [since]
    context = page.context(reporting.report(visit.session, options)) | {"since": since, "mistakes": mistakes}
    return Page("period.html", context, HTTPStatus.BAD_REQUEST if mistakes else HTTPStatus.OK)


def metrics(session: Session) -> bytes:
    return exposition(read_overview(session))
