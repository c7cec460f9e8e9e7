"""Changing the editable system parameters in the platform's own file."""

import os
from dataclasses import dataclass
from pathlib import Path

from archive_pipeline.errors import Refusal
from archive_pipeline.settings.keys import Key
from archive_pipeline.settings.properties_file import PropertiesFile
from archive_pipeline.settings.reader import Reader
from archive_pipeline.settings.rewriting import require_writable, rewrite, sole_writer
from archive_pipeline.settings.system import MAX_THREADS, read_properties


@dataclass(frozen=True)
class Change:
    """`old` is the value that was in force, be it the default. It is None if the file's was invalid."""

    key: Key
    old: int | bool | None
    new: int | bool

    def __str__(self) -> str:
        old = "invalid" if self.old is None else _spell(self.old)
        return f"{self.key.short_name}: {old} -> {_spell(self.new)}"


def preview_changes(
    path: Path,
    *,
    threads: int | None = None,
    cluster_threads: int | None = None,
    truncate: bool | None = None,
) -> list[Change]:
    """What `change_settings` would do now. Like it, this refuses a bad value and a read-only file."""
    wanted = _wanted(threads, cluster_threads, truncate)
    return _changes(_target(path), read_properties(path), wanted)


def change_settings(
    path: Path,
    *,
    threads: int | None = None,
    cluster_threads: int | None = None,
    truncate: bool | None = None,
) -> list[Change]:
    """Sets what was given and differs from the value in force. Every other byte of the file stays."""
    wanted = _wanted(threads, cluster_threads, truncate)
    target = _target(path)
    with sole_writer(target):
        file = read_properties(target)
        changes = _changes(target, file, wanted)
        for change in changes:
            file = file.with_value(change.key, _spell(change.new))
        if changes:
            rewrite(target, file.to_bytes())
    return changes


def _target(path: Path) -> Path:
    # Unlike Path.resolve, this leaves a loop of links for the read to report.
    return Path(os.path.realpath(path))


def _wanted(threads: int | None, cluster_threads: int | None, truncate: bool | None) -> dict[Key, int | bool]:
    limits = {Key.THREADS: threads, Key.CLUSTER_THREADS: cluster_threads}
    for key, limit in limits.items():
        if limit is not None and not (type(limit) is int and 1 <= limit <= MAX_THREADS):
            raise Refusal(
                f"{key.short_name} must be a whole number from 1 to {MAX_THREADS}, not {limit!r}. "
                "Nothing was changed."
            )
    if not isinstance(truncate, bool | None):
        raise Refusal(f"{Key.TRUNCATE.short_name} must be true or false. Nothing was changed.")
    return {key: value for key, value in {**limits, Key.TRUNCATE: truncate}.items() if value is not None}


def _changes(target: Path, file: PropertiesFile, wanted: dict[Key, int | bool]) -> list[Change]:
    reader = Reader(file)
    # Appending to some other file, or to one in UTF-16, would spoil it.
    if Key.NODES not in dict(file.entries):
        raise Refusal(
            f"{target} has no {Key.NODES}. Is it the platform's file, in UTF-8? Nothing was changed."
        )
    changes = []
    for key, new in wanted.items():
        old = reader.boolean(key) if key is Key.TRUNCATE else reader.number(key, 1, MAX_THREADS)
        if key in reader.problems:
            changes.append(Change(key, None, new))
        elif old != new:
            changes.append(Change(key, old, new))
    if changes:
        require_writable(target)
    return changes


def _spell(value: int | bool) -> str:
    return str(value).lower()
