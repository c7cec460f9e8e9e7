"""Recording that an archive operation was refused, so that the journal explains a night without work."""

import math
from collections.abc import Mapping
from contextlib import suppress

from archive_pipeline.archive.execution import Launch
from archive_pipeline.errors import Refusal
from archive_pipeline.operations.archiving.plan import Mode
from archive_pipeline.operations.journalled import new_operation_id
from archive_pipeline.operations.site import Site
from archive_pipeline.settings.parameters import parse_parameters


def journal_refusal(site: Site, launch: Launch, parameters: Mapping[str, object], refusal: Refusal) -> None:
    """Adds one row to this store's journal, if it has one. It creates nothing and migrates nothing.

    `parameters` are as they were given, so they may be the very cause of the refusal.
    """
    # The caller is about to report the refusal, and no trouble with the journal may take its place.
    with suppress(Exception):
        if _valid(parameters, "dry_run") or site.archive.data.ownership_problems():
            return
        if site.archive.journal.exists():
            site.archive.journal.add_refusal(
                str(_valid(parameters, "operation_id") or new_operation_id()),
                Mode.TRUNCATE if site.settings.truncate else Mode.ARCHIVE,
                launch,
                {_storable_text(name): _storable(value) for name, value in parameters.items()},
                _storable_text(refusal),
            )


def _valid(parameters: Mapping[str, object], name: str) -> object:
    """One parameter's value, whatever is wrong with the others. None if it is absent or wrong itself."""
    try:
        return getattr(parse_parameters({name: parameters.get(name)}), name)
    except Refusal:
        return None


def _storable(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_storable(item) for item in value]
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return _storable_text(value)


def _storable_text(value: object) -> str:
    """PostgreSQL stores neither a zero byte nor half of a surrogate pair."""
    return str(value).replace("\0", "\\x00").encode(errors="backslashreplace").decode()
