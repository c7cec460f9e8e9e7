"""Etalon ids as people give them."""

from collections.abc import Iterable
from uuid import UUID

from archive_pipeline.errors import NOTHING_CHANGED, Refusal


def parse_etalon_id(text: str) -> UUID:
    try:
        return UUID(text.strip())
    except ValueError:
        raise Refusal(
            f"{text[:80]!r} is not an etalon id, which looks like 123e4567-e89b-12d3-a456-426614174000.\n"
            + NOTHING_CHANGED
        ) from None


def parse_etalon_ids(texts: Iterable[str]) -> tuple[UUID, ...]:
    """Each text is an id, or several with commas between."""
    return tuple(dict.fromkeys(parse_etalon_id(part) for text in texts for part in text.split(",")))


def unknown_etalons(ids: Iterable[UUID]) -> list[str]:
    return [f"Neither the store nor the archive has an etalon {id}. Check the id." for id in ids]
