"""Replacing a file that others read at any moment, one writer at a time."""

import errno
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkstemp

from archive_pipeline.errors import Refusal


def require_writable(path: Path) -> None:
    # Root may write anything, so the mode is what tells that someone meant it to stay as it is.
    for target in (path, path.parent):
        if not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
            raise Refusal(
                f"{target} is read-only to us. Nothing was changed. "
                f"Make both {path.name} and its directory writable, or edit the file by hand."
            )


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Locks the file's directory, as a lock on the file would stay with the version that is replaced."""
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
    """Swaps in the new content whole, with the file's owner, mode and extended attributes."""
    try:
        descriptor, name = mkstemp(prefix=f".{path.name}.", dir=path.parent)
        draft = Path(name)
        try:
            with os.fdopen(descriptor, "wb") as file:
                _copy_owner(path, draft)
                shutil.copystat(path, draft)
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
