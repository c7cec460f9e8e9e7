"""Changes the editable system parameters in the platform's own file, by replacing the file in one step."""

import errno
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkstemp
from typing import Any

from archive_pipeline.errors import Refusal
from archive_pipeline.settings.properties import PropertiesFile
from archive_pipeline.settings.system import MAX_DAYS, MAX_THREADS, Key, SettingsReader, read_properties

# The only file that we create is operations.yaml, which has no password.
_NEW_FILE_MODE = 0o644
# The lowest and the highest value of each editable number.
_RANGES = {Key.THREADS: (1, MAX_THREADS), Key.CLUSTER_THREADS: (1, MAX_THREADS), Key.KEEP_DAYS: (0, MAX_DAYS)}


@dataclass(frozen=True)
class SettingChange:
    """A change to one system parameter. `old` may be the default, and is None if the file's was invalid."""

    key: Key
    old: int | bool | None
    new: int | bool

    def __str__(self) -> str:
        old = "invalid" if self.old is None else _spell(self.old)
        return f"{self.key.short_name}: {old} -> {_spell(self.new)}"


def preview_changes(path: Path, **values: int | bool | None) -> list[SettingChange]:
    """Returns what `change_settings` would do now. It too refuses a bad value or a read-only file."""
    wanted = _wanted(**values)
    return _changes(real_path(path), read_properties(path), wanted)


def change_settings(path: Path, **values: int | bool | None) -> list[SettingChange]:
    """Writes each value that differs from the one in force, and no other byte. `_wanted` has their names."""
    wanted, target = _wanted(**values), real_path(path)
    with sole_writer(target):
        file = read_properties(target)
        changes = _changes(target, file, wanted)
        for change in changes:
            file = file.with_value(change.key, _spell(change.new))
        if changes:
            rewrite(target, file.to_bytes())
    return changes


def _wanted(
    threads: object = None, cluster_threads: object = None, keep_days: object = None, truncate: object = None
) -> dict[Key, Any]:
    """Checks the values, and returns them by key. None stands for a parameter that stays as it is."""
    numbers = {Key.THREADS: threads, Key.CLUSTER_THREADS: cluster_threads, Key.KEEP_DAYS: keep_days}
    for key, number in numbers.items():
        lowest, highest = _RANGES[key]
        if number is not None and not (type(number) is int and lowest <= number <= highest):
            raise Refusal(
                f"{key.short_name} must be a whole number from {lowest} to {highest}, not {number!r}. "
                "Nothing was changed."
            )
    if not isinstance(truncate, bool | None):
        raise Refusal(f"{Key.TRUNCATE.short_name} must be true or false. Nothing was changed.")
    return {key: value for key, value in {**numbers, Key.TRUNCATE: truncate}.items() if value is not None}


def real_path(path: Path) -> Path:
    """Resolves symbolic links. Unlike `Path.resolve`, it leaves a loop of links for the read to refuse."""
    return Path(os.path.realpath(path))


def _changes(target: Path, file: PropertiesFile, wanted: dict[Key, int | bool]) -> list[SettingChange]:
    reader = SettingsReader(file)
    # A file without the node list is some other file, or is in UTF-16. Appending to it would spoil it.
    if not reader.has(Key.NODES):
        raise Refusal(
            f"{target} has no {Key.NODES}. Is it the platform's file, in UTF-8? Nothing was changed."
        )
    changes = []
    for key, new in wanted.items():
        old = reader.boolean(key) if key is Key.TRUNCATE else reader.number(key, *_RANGES[key])
        if key in reader.problems:
            changes.append(SettingChange(key, None, new))
        elif old != new:
            changes.append(SettingChange(key, old, new))
    if changes:
        require_writable(target)
    return changes


def _spell(value: int | bool) -> str:
    return str(value).lower()


def require_writable(path: Path) -> None:
    # os.access lets root write anything, so we also check the mode, which shows whether a write is wanted.
    for target in filter(Path.exists, (path, path.parent)):
        if not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
            raise Refusal(
                f"{target} is read-only to us. Nothing was changed. "
                f"Make both {path.name} and its directory writable, or edit the file by hand."
            )


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Keeps other writers out by locking the directory. A lock on the file would be lost on replacing it."""
    try:
        directory = os.open(path.parent, os.O_RDONLY)
    except OSError as error:
        raise _refusal(path, error) from None
    try:
        fcntl.flock(directory, fcntl.LOCK_EX)
        yield
        os.fsync(directory)
    finally:
        os.close(directory)


def rewrite(path: Path, content: bytes) -> None:
    """Replaces the file in one step, and keeps its owner, mode and extended attributes."""
    try:
        descriptor, name = mkstemp(prefix=f".{path.name}.", dir=path.parent)
        draft = Path(name)
        try:
            with os.fdopen(descriptor, "wb") as file:
                if path.exists():
                    _copy_owner(path, draft)
                    shutil.copystat(path, draft)
                else:
                    draft.chmod(_NEW_FILE_MODE)
                file.write(content)
                file.flush()
                os.fsync(file)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise _refusal(path, error) from None


def _copy_owner(path: Path, draft: Path) -> None:
    status = path.stat()
    try:
        os.chown(draft, status.st_uid, status.st_gid)
    except PermissionError:
        raise Refusal(
            f"{path} belongs to {status.st_uid}:{status.st_gid}, and user {os.geteuid()} can't rewrite it "
            "and keep that owner. Nothing was changed. Give the file to this user, or edit it by hand."
        ) from None


def _refusal(path: Path, error: OSError) -> Refusal:
    if error.errno == errno.EBUSY:
        return Refusal(
            f"{path} is itself a mount point, so it can't be replaced safely. Nothing was changed. "
            "Mount its directory in place of the file."
        )
    return Refusal(f"Can't rewrite {path}: {error.strerror}. Nothing was changed.")
