"""Keeps the cold tier's files in a directory. A file is written under another name, and then renamed.

Only the system's answer "no such file" means that something is missing. So this module avoids `Path.is_dir`
and `Path.exists`, which give that answer for other errors too.

The files have payloads, and several users may run our commands. So under any umask, what we create is
for its owner and its group, and for nobody else.
"""

import errno
import os
import re
import stat
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO

from archive_pipeline.cold.calls import note_progress
from archive_pipeline.cold.directory_errors import explained
from archive_pipeline.cold.probe_names import is_probe
from archive_pipeline.fault_points import FaultPoint

_PIECE_BYTES = 2 * 2**20
_FOLDER_MODE, _FILE_MODE = 0o770, 0o660


class Directory:
    """A `Storage` on a mounted disk."""

    def __init__(self, root: str) -> None:
        self._root = Path(root)

    def exists(self) -> bool:
        return self.has_folder("")

    def has_folder(self, folder: str) -> bool:
        with self._trying_to("read", folder) as path, suppress(FileNotFoundError, NotADirectoryError):
            return stat.S_ISDIR(path.stat().st_mode)
        return False

    def top_folders(self) -> list[str]:
        return sorted(name for name, found in self._entries("").items() if stat.S_ISDIR(found.st_mode))

    def files_in(self, folder: str) -> list[str]:
        return sorted(name for name, found in self._entries(folder).items() if stat.S_ISREG(found.st_mode))

    def sizes(self, folder: str) -> dict[str, int]:
        sizes: dict[str, int] = {}
        for name, found in self._entries(folder).items():
            if stat.S_ISDIR(found.st_mode):
                sizes |= self.sizes(name)
            elif stat.S_ISREG(found.st_mode):
                sizes[name] = found.st_size
        return sizes

    def size(self, name: str) -> int:
        with self._trying_to("read", name, may_be_missing=True) as path:
            return path.stat().st_size

    def read(self, name: str, offset: int, length: int) -> bytes:
        with self._trying_to("read", name, may_be_missing=True) as path, path.open("rb") as file:
            file.seek(offset)
            return file.read(length)

    def write(self, name: str, content: IO[bytes], check: Callable[[], None]) -> None:
        self._make_folders(PurePosixPath(name).parent)
        with self._trying_to("write", name) as path:
            with open(_partial(path), "wb", opener=_open_for_the_group) as output:
                while piece := content.read(_PIECE_BYTES):
                    output.write(piece)
                    # One flush of the whole file to a slow network disk would look like a hang.
                    output.flush()
                    os.fsync(output.fileno())
                    check()
            FaultPoint.COLD_TIER_WRITE.reach("flush", name)
            # A write that the caller has given up must not store the file later.
            check()
            _partial(path).rename(path)
            flush_folder(path.parent)

    def delete(self, name: str) -> None:
        with self._trying_to("delete", name) as path, self._if_present(path.parent):
            _partial(path).unlink(missing_ok=True)
            path.unlink(missing_ok=True)
            # A missing file needs this too: an earlier attempt may have failed just before its flush.
            flush_folder(path.parent)

    def _entries(self, folder: str) -> dict[str, os.stat_result]:
        """Returns what is directly in the folder, by name. A missing folder has nothing."""
        entries = {}
        with self._trying_to("read", folder) as path, self._if_present(path):
            for each in list(path.iterdir()):
                note_progress()
                name = str(PurePosixPath(folder, each.name))
                # Another command may delete a file while we look. A broken link in the root may be anyone's.
                with self._trying_to("read", name), self._if_present(each if folder else path):
                    entries[name] = each.stat()
        return entries

    def _make_folders(self, folder: PurePosixPath) -> None:
        """Creates `folder` durably. It fails if the root has gone, as when its disk was unmounted."""
        for depth in range(len(folder.parts)):
            if not self.has_folder(name := "/".join(folder.parts[: depth + 1])):
                with self._trying_to("write", name) as path:
                    _make_folder_for_the_group(path)
                    flush_folder(path.parent)

    @contextmanager
    def _if_present(self, path: Path) -> Iterator[None]:
        """Ends the block quietly if the path is missing, unless its disk may have been unmounted."""
        try:
            yield
        except FileNotFoundError:
            # These raise if the whole tier has gone, or if a link on the way leads nowhere.
            for each in (self._root, *filter(Path.is_symlink, (path, *path.parents))):
                each.stat()

    @contextmanager
    def _trying_to(self, action: str, name: str, *, may_be_missing: bool = False) -> Iterator[Path]:
        """Yields the name's path, and turns the system's errors in the block into ours."""
        path = self._root / name
        try:
            yield path
        except OSError as error:
            if may_be_missing and isinstance(error, FileNotFoundError):
                raise
            raise explained(error, self._root, action, path) from None


def final_name(name: str) -> str:
    """Returns the final name of a half-written file. Any other name is returned as it is."""
    return re.sub(r"/\.([^/]+)\.partial$", r"/\1", name)


def _partial(path: Path) -> Path:
    """Returns the path of the half-written file. It is hidden, except that a probe's is a probe too."""
    return path.with_name(f"{'' if is_probe(path.name) else '.'}{path.name}.partial")


def _open_for_the_group(path: str, flags: int) -> int:
    # The whole group can write to the folder, and must not be able to lead root to another file by a link.
    descriptor = os.open(path, flags | os.O_NOFOLLOW, _FILE_MODE)
    try:
        os.fchmod(descriptor, _FILE_MODE)
    except OSError as error:
        # Some disks, such as an SMB share, take all modes from the options of the mount.
        if error.errno not in (errno.EPERM, errno.EACCES, errno.ENOTSUP, errno.ENOSYS):
            os.close(descriptor)
            raise
    return descriptor


def _make_folder_for_the_group(path: Path) -> None:
    # All our threads share the umask, so only a child process can safely have another. A chmod afterwards
    # would clear the inherited setgid bit if we are not in the folder's group.
    with suppress(OSError):
        command = ["/bin/mkdir", "-m", f"{_FOLDER_MODE:o}", "--", str(path)]
        subprocess.run(command, umask=0, capture_output=True, check=False)
    # If the child has failed, this gets the system's error.
    with suppress(FileExistsError):
        path.mkdir(_FOLDER_MODE)


def flush_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
