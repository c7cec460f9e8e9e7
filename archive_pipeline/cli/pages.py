"""Checks and writes the file that --html names."""

import os
from pathlib import Path

from archive_pipeline.cli.output import Output
from archive_pipeline.errors import Failure, Refusal
from archive_pipeline.execution.operations_file import FILE_NAME


def check_page_path(path: Path, properties: Path, example: str) -> None:
    """Refuses a path that can't take the page, so that hours of work are not lost on it."""
    settings = (properties, properties.with_name(FILE_NAME))
    if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on a name that is too long.
        problem = "is a directory"
    elif not os.access(path if os.path.lexists(path) else path.parent, os.W_OK):
        problem = "can't be written: its directory is missing, or we do not have the permission"
    elif os.path.lexists(path) and any(each.exists() and path.samefile(each) for each in settings):
        problem = "is one of the settings files"
    else:
        return
    raise Refusal(f"--html: {path} {problem}. Name a file such as {example}.")


def write_page(output: Output, path: Path, page: str) -> None:
    try:
        path.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise Failure(f"--html: {path} can't be written: {error.strerror}.") from None
    output.say(f"The page is in {path}.")
