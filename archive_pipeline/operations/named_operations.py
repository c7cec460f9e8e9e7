"""Edits a named operation in operations.yaml, and journals the old and new values."""

from collections.abc import Callable

from archive_pipeline.checks.preflight import journal_problems
from archive_pipeline.errors import refuse_any
from archive_pipeline.execution.operations_editing import OperationEdit, write_edit
from archive_pipeline.journal.executions import Launch
from archive_pipeline.postgres.errors import before_any_write
from archive_pipeline.session.session import Session

MODE = "operations_file"


def edit_operation(
    session: Session, launch: Launch, edit: OperationEdit, once_written: Callable[[], None]
) -> None:
    """Writes the edit, unless it can't be journalled. `once_written` is called as soon as the file is."""
    name = edit.request.name
    values = {f"{name}.{key}": {"old": old, "new": new} for key, (old, new) in edit.changes.items()}
    with before_any_write():
        refuse_any(journal_problems(session))
    with session.open_execution(MODE, launch, values) as execution:
        write_edit(session.settings.path, edit)
        once_written()
        execution.message = str(edit)
