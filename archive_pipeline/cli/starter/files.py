"""Writes the files that a directory lacks."""

import os
from importlib.resources import files
from pathlib import Path

from archive_pipeline.errors import Failure, Refusal
from archive_pipeline.settings import operations_file
from archive_pipeline.settings.keys import Key

PROPERTIES = "backend.properties"
_PRIVATE, _ORDINARY = 0o600, 0o666
# Those to fill in, and those that the UI edits: it would add a second line, far from a commented one.
_SPELLED_OUT = (Key.NODES, Key.ARCHIVE_NODES, Key.TRUNCATE, Key.THREADS, Key.CLUSTER_THREADS)


def write_missing(directory: Path) -> dict[str, bool]:
    """Whether each file was written. Whatever already has its name stays as it is, a dangling link too."""
    contents = {
        PROPERTIES: _template(PROPERTIES) + "".join(map(_entry, Key)),
        operations_file.FILE_NAME: _template(operations_file.FILE_NAME),
        "workspace.yaml": _template("workspace.yaml"),
        "dagster.yaml": _template("dagster.yaml") + _instance_settings(),
    }
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Refusal(f"{directory} can't be made a directory: {error.strerror}. Choose another.") from None
    return {name: _create(directory / name, text) for name, text in contents.items()}


def _template(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text(encoding="utf-8")


def _entry(key: Key) -> str:
    switch = "" if key in _SPELLED_OUT else "#"
    return f"\n# {key.meaning}\n{switch}{key}={key.default or ''}\n"


def _instance_settings() -> str:
    """The package's own dagster.yaml, without its opening comment, which speaks of SQLite."""
    text = (files("archive_pipeline.defs") / "dagster.yaml").read_text(encoding="utf-8")
    return text[text.index("\n\n") + 1 :]


def _create(path: Path, text: str) -> bool:
    mode = _PRIVATE if path.name == PROPERTIES else _ORDINARY
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    except FileExistsError:
        return False
    except OSError as error:
        raise Refusal(f"Can't create {path}: {error.strerror}. Choose a directory that you own.") from None
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        # A second try would keep half a file as if it were the user's.
        path.unlink()
        raise Failure(f"Can't write {path}: {error.strerror}.") from None
    return True
