"""Reads what the live store says of an etalon and its origins: sources, a deletion, merges and links.

A deletion and a merge write no revision. They leave only a status, and the last update of a row.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple
from uuid import UUID

from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.store.lookup import LiveEtalon
from archive_pipeline.store.store import Store

EARLIEST, LATEST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
# The status of a deleted etalon or origin, and of a revision that deletes its period.
DELETED = "INACTIVE"
_SQL = statements_beside(__file__)


class Deletion(NamedTuple):
    """When and by whom something was deleted. None means that the store does not say."""

    at: str | None
    by: str | None


class OriginFacts(NamedTuple):
    """Where an origin comes from, and what has happened to it. None means "not known", or "nothing"."""

    source_system: str | None = None
    external_id: str | None = None
    deletion: Deletion | None = None
    # The etalon in which it began, if a merge has brought it here.
    merged_from: UUID | None = None
    # The merge was at this time or earlier, since a later update overwrites its date.
    merged_at_latest: str | None = None


@dataclass(frozen=True)
class EtalonFacts:
    origins: Mapping[UUID, OriginFacts] = field(default_factory=dict)
    deletion: Deletion | None = None
    # The record that a relation goes from, or that a classification classifies.
    owner: UUID | None = None
    # The record that a relation goes to. If the relation contains it, that record has all the revisions.
    target: UUID | None = None
    contains_target: bool = False


def read_facts(store: Store, etalon: LiveEtalon) -> EtalonFacts:
    """Reads whole rows as JSON, since a layout may not have each of these columns."""
    shard = etalon.shard
    with store.database(shard).reading(BY_INDEX, snapshot=True) as live:
        own = live.value(shard.compose(_SQL["etalon"]), etalon.id) or {}
        rows = {UUID(row["id"]): row for (row,) in live.rows(shard.compose(_SQL["origins"]), etalon.id)}
    # The origins that began in one etalon came together, so the earliest of their updates is the nearest.
    updates: dict[str | None, str] = {}
    for row in rows.values():
        if updated := _updated(row):
            first = row.get("initial_owner")
            updates[first] = min(updated, updates.get(first, updated))
    return EtalonFacts(
        {id: _origin(row, etalon.id, updates) for id, row in rows.items()},
        _deletion(own),
        _id(own.get(shard.record_column)),
        _id(own.get("etalon_id_to")),
        own.get("reltype") == "CONTAINS",
    )


def _origin(row: dict[str, Any], etalon_id: UUID, updates: Mapping[str | None, str]) -> OriginFacts:
    facts = OriginFacts(row.get("source_system"), row.get("external_id"), _deletion(row))
    if (first := _id(row.get("initial_owner"))) in (None, etalon_id):
        return facts
    return facts._replace(merged_from=first, merged_at_latest=updates.get(row["initial_owner"]))


def _deletion(row: dict[str, Any]) -> Deletion | None:
    return Deletion(_updated(row), row.get("updated_by")) if row.get("status") == DELETED else None


def _updated(row: dict[str, Any]) -> str | None:
    """Returns the time of the last update, in the text that a revision's dates have."""
    text = row.get("update_date")
    return text and str(text).replace("T", " ").replace("+00:00", "+00")


def _id(text: str | None) -> UUID | None:
    return UUID(text) if text else None


def moment(text: str | None) -> datetime | None:
    """Parses PostgreSQL's text of a time in UTC."""
    if text is None:
        return None
    try:
        return datetime.fromisoformat(text).replace(tzinfo=UTC)
    except ValueError:
        # PostgreSQL also has infinite dates, years before our era and years after 9999.
        return EARLIEST if text == "-infinity" or text.endswith("BC") else LATEST
