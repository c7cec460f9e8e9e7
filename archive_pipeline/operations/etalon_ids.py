"""Etalon ids as people give them."""

from collections.abc import Iterable
from uuid import UUID

from archive_pipeline.errors import NOTHING_CHANGED, Refusal


def parse_etalon_ids(texts: Iterable[str]) -> tuple[UUID, ...]:
    """Each text is an id, or several with commas between."""
    ids = []
    for part in (part.strip() for text in texts for part in text.split(",")):
        try:
            ids.append(UUID(part))
        except ValueError:
            raise Refusal(
                f"{part[:80]!r} is not an etalon id, which looks like "
                f"123e4567-e89b-12d3-a456-426614174000.\n{NOTHING_CHANGED}"
            ) from None
    return tuple(dict.fromkeys(ids))


def unknown_etalons(ids: Iterable[UUID]) -> list[str]:
    return [f"Neither the store nor the archive has an etalon {id}. Check the id." for id in ids]
