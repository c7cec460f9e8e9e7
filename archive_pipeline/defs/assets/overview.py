"""The asset archive_overview, with the archive's totals and the last executions, and its sensor."""

from datetime import UTC, datetime
from typing import Any

import dagster as dg

from archive_pipeline.archive.holdings import Holdings, Tier
from archive_pipeline.defs.names import GROUP
from archive_pipeline.defs.resources import Installation, as_metadata, is_latest
from archive_pipeline.defs.sensors.common import described_sensor, once_configured
from archive_pipeline.journal.executions import ExecutionRecord
from archive_pipeline.journal.verifications import name_partitions
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.status import VerificationSummary, latest_executions, wording
from archive_pipeline.operations.status.overview import Section, read_overview
from archive_pipeline.reports.outcome import TextTable
from archive_pipeline.reports.report import size
from archive_pipeline.session.session import Session
from archive_pipeline.settings.moments import spelled
from archive_pipeline.settings.system import Key, properties_path
from archive_pipeline.store.pause_record import Pause

_EXECUTIONS_SHOWN = 10
_EDITS_SHOWN = 5
_TIERS = {Tier.POSTGRESQL: "PostgreSQL", Tier.COLD: "the cold tier"}


@dg.asset(group_name=GROUP, kinds={"postgres"})
def archive_overview(
    context: dg.OpExecutionContext, installation: Installation
) -> dg.MaterializeResult[None]:
    """What the archive contains, and the last executions. Materializing it only reads, and scans nothing.

    The sensor `archive_overview_refresh` keeps it current.
    """
    with installation.working(context):
        metadata = _metadata(installation.session(context, despite_limits=True))
    return dg.MaterializeResult(metadata=metadata)


@described_sensor(minimum_interval_seconds=60)
@once_configured
def archive_overview_refresh(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Updates the asset archive_overview when what it shows has changed. It reads counts, and no revision."""
    with Session(properties_path(), despite_limits=True) as session:
        now = dg.AssetMaterialization(archive_overview.key, metadata=_metadata(session))
    if is_latest(context.instance, now):
        return dg.SensorResult(skip_reason="Nothing has changed.")
    return dg.SensorResult(asset_events=[now])


def _metadata(session: Session) -> dict[str, Any]:
    """Returns the asset's metadata. It has times and no ages, so it stays the same while nothing happens."""
    found = read_overview(session)
    texts = {f"can't read: {source}": problem for source, problem in found.problems.items()}
    tables = []
    if not session.settings.archive_nodes:
        texts["archived"] = f"There is no archive, because {Key.ARCHIVE_NODES} is not set."
    elif found.holdings and found.assurance:
        texts |= _totals(found.holdings) | {"verification": _verification(found.assurance)}
        tables.append(_by_kind(found.holdings))
    if found.holds is not None:
        texts["etalons on hold"] = f"{found.holds:,}"
    if Section.PAUSE not in found.problems:
        texts["pause"] = _pause(found.pause)
    if found.activity and session.settings.archive_nodes:
        texts["wiped records"] = wording.wiped_records_of(found.activity.last_look, _moment)
    if found.activity:
        journal, waits = session.archive.journal, found.activity.waits
        if work := latest_executions(journal, _EXECUTIONS_SHOWN, edits=False):
            tables.append(_executions("last executions", work, waits))
        else:
            texts["last executions"] = "No operation has run yet."
        if edits := latest_executions(journal, _EDITS_SHOWN, edits=True):
            tables.append(_executions("changes of settings and holds", edits, waits))
    return {**{name: dg.MetadataValue.text(text) for name, text in texts.items()}, **as_metadata(tables)}


def _amount(holdings: Holdings, kinds: list[Kind], tiers: list[Tier]) -> str:
    places = [(kind, tier) for kind in kinds for tier in tiers]
    revisions = sum(holdings.revisions[place] for place in places)
    return f"{revisions:,} revisions, {_size(sum(holdings.bytes[place] for place in places))}"


def _totals(holdings: Holdings) -> dict[str, str]:
    tiers = {f"in {name}": _amount(holdings, list(Kind), [tier]) for tier, name in _TIERS.items()}
    return {"archived": _amount(holdings, list(Kind), list(Tier)), **tiers}


def _by_kind(holdings: Holdings) -> TextTable:
    rows = [[wording.KINDS[kind], *(_amount(holdings, [kind], [tier]) for tier in Tier)] for kind in Kind]
    return TextTable("by kind", ["kind", *(f"in {name}" for name in _TIERS.values())], rows)


def _verification(found: VerificationSummary) -> str:
    sentences, count = [], len(found.states)
    if faulty := found.faulty:
        sentences.append(f"Faults in {len(faulty)} of {count} partitions: {name_partitions(faulty)}.")
    if never := found.never_verified:
        sentences.append(f"Never verified: {len(never)} of {count} partitions.")
    if found.oldest:
        which = "The others were" if faulty or never else f"All {count} partitions were"
        sentences.append(f"{which} verified with no fault at {_moment(found.oldest[1])} or later.")
    if faulty or never:
        sentences.append("Launch the job verify_archive.")
    return " ".join(sentences) or "There is nothing to verify yet."


def _pause(pause: Pause | None) -> str:
    if pause is None:
        return "None."
    since = f" since {spelled(pause.since)}" if pause.since else ""
    until = spelled(pause.until) if pause.until else "the job resume is launched"
    reason = f" Reason: {pause.reason}" if pause.reason else ""
    return f"Paused by {pause.paused_by}{since}, until {until}.{reason}"


def _executions(title: str, executions: list[ExecutionRecord], waits: dict[int, list[str]]) -> TextTable:
    """Returns a table of two columns, since the asset's page clips any further ones."""

    def row(each: ExecutionRecord) -> list[str]:
        status, name = wording.status_of(each), f" {each.operation_name}" if each.operation_name else ""
        causes = waits.get(each.job_execution_id)
        facts = {
            "Waiting": ", ".join(causes or ()),
            "Revisions": f"{each.moved:,}" if each.moved else "",
            "Size": _size(each.bytes) if each.bytes else "",
            "Selection": wording.selection_of(each),
            "Keeps": wording.keeps_of(each),
            "Id": each.operation_id,
        }
        message = each.exit_message.partition("\n")[0]
        sentences = [
            f"{status}: {wording.mode_of(each)}{name}.",
            message and f"{message.rstrip('.:')}.",
            *(f"{word}: {value}." for word, value in facts.items() if value),
        ]
        return [_moment(each.start_time), " ".join(filter(None, sentences))]

    return TextTable(title, ["started", "execution"], list(map(row, executions)))


def _size(number_of_bytes: int) -> str:
    """Formats a size with a space at which a narrow cell can't break the line."""
    return size(number_of_bytes).replace(" ", "\N{NO-BREAK SPACE}")


def _moment(moment: datetime) -> str:
    """Formats a time in UTC, so that a run and the sensor give the same text in any host's zone."""
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
