"""Journals an operation that never opened an execution, so that `status` can say what became of it."""

import math
from collections.abc import Mapping
from contextlib import suppress

from archive_pipeline.errors import Refusal
from archive_pipeline.journal.executions import Launch, Mode
from archive_pipeline.session.execution import new_operation_id
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters


def journal_unbegun(
    session: Session,
    mode: str,
    launch: Launch,
    parameters: Mapping[str, object],
    exit_code: str,
    message: str,
    default_id: str | None = None,
) -> str | None:
    """Adds one row to this store's journal, if it has one, and returns its operation's id.

    It creates and migrates nothing. `parameters` are as given, so they may be the very cause of a refusal.
    """
    # The caller is about to report the message, and no trouble with the journal may take its place.
    with suppress(Exception):
        if _valid(parameters, "dry_run") or session.archive.data.ownership_problems():
            return None
        if session.archive.journal.exists():
            # For a restore, `operation_id` selects what others have archived.
            own_id = None if mode == Mode.RESTORE else _valid(parameters, "operation_id")
            operation_id = str(own_id or default_id or new_operation_id())
            session.archive.journal.add_unbegun(
                operation_id,
                mode,
                launch,
                {_storable_text(name): _storable(value) for name, value in parameters.items()},
                exit_code,
                _storable_text(message),
            )
            return operation_id
    return None


def _valid(parameters: Mapping[str, object], name: str) -> object:
    """Returns one parameter's value, whatever is wrong with the others, or None if it is absent or wrong."""
    try:
        return getattr(Parameters.parse({name: parameters.get(name)}), name)
    except Refusal:
        return None


def _storable(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_storable(item) for item in value]
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return _storable_text(value)


def _storable_text(value: object) -> str:
    """Escapes what PostgreSQL can't store: a zero byte, and half of a surrogate pair."""
    return str(value).replace("\0", "\\x00").encode(errors="backslashreplace").decode()
