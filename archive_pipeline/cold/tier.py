"""Stores whole files durably in the cold tier's directory or bucket, and reads and deletes them.

We never create the tier's root. If it is missing, a disk may be unmounted or a name mistyped. Such a place
must neither get our files nor be taken for an empty tier.
"""

import hashlib
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO

import pyarrow as pa

from archive_pipeline.cold.directory import Directory
from archive_pipeline.cold.errors import BadFile, TierFailure, TierOutage
from archive_pipeline.cold.storage import Storage
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.settings.cold import ColdLocation
from archive_pipeline.settings.system import Key

_PIECE_BYTES = 8 * 2**20


class ColdTier:
    """The files under one location, by relative name. Transfers call `check`, which raises on a stop."""

    def __init__(self, location: ColdLocation | None, check: Callable[[], None] = lambda: None) -> None:
        if location is None:
            raise TierFailure(f"The archive has frozen revisions, but {Key.COLD_URL} is not set.")
        self.location, self._check = location, check
        self._storage = _storage_at(location)

    def url(self, name: str) -> str:
        return f"{self.location}/{name}"

    def exists(self) -> bool:
        return self._storage.exists()

    def confirm_present(self) -> None:
        """Fails if the directory or the bucket is missing."""
        if self.exists():
            return
        if self.location.is_s3:
            problem = f"there is no such bucket. Check {Key.COLD_URL}."
        elif "$" in self.location.root:
            problem = f"there is no such directory. In {Key.COLD_URL}, write a variable as ${{NAME}}."
        else:
            problem = (
                f"there is no such directory. Mount its disk, or correct {Key.COLD_URL}. For a new tier, "
                "create the directory on the disk that is to keep the files."
            )
        raise TierFailure(f"The cold tier {self.location}: {problem}")

    def has_folder(self, folder: str) -> bool:
        return self._storage.has_folder(folder)

    def top_folders(self) -> list[str]:
        self.confirm_present()
        return self._storage.top_folders()

    def lines(self, name: str) -> list[str]:
        """Returns the lines of a small text file, or none if it is missing."""
        with suppress(BadFile), self.opened(name) as file:
            return list(file.read().decode(errors="replace").splitlines())
        return []

    def sizes(self, folder: str) -> dict[str, int]:
        """Returns the size of every file in the folder and below it, by name."""
        self.confirm_present()
        return self._storage.sizes(folder)

    def put(self, name: str, content: IO[bytes]) -> str:
        """Stores a file durably, reads it back, and returns its SHA-256."""
        FaultPoint.COLD_TIER_WRITE.reach("upload", name)
        content.seek(0)
        sent = self._copy(content.read, lambda _: None)
        content.seek(0)
        self.confirm_present()
        self._storage.write(name, content, self._check)
        with suppress(BadFile):
            if self.get(name, lambda _: None) == sent:
                return sent
        raise TierOutage(f"The cold tier's file {self.url(name)} did not read back as we wrote it")

    def get(self, name: str, write: Callable[[bytes], object]) -> str:
        """Passes a file's content to `write` in pieces, and returns its SHA-256."""
        with self.opened(name) as file:
            return self._copy(file.read, write)

    @contextmanager
    def opened(self, name: str) -> Iterator[pa.NativeFile]:
        """Opens a file for random access. Raises `BadFile` if it is missing."""
        try:
            file = _OpenFile(self._storage.size(name), partial(self._storage.read, name))
            yield pa.PythonFile(file, "r")
        except FileNotFoundError:
            self.confirm_present()
            raise BadFile(self.url(name), "is missing") from None

    @contextmanager
    def decoding(self, name: str) -> Iterator[None]:
        """Turns the Parquet reader's errors about content into `BadFile`, and lets I/O errors pass."""
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            if isinstance(error, FileNotFoundError) or getattr(error, "errno", None):
                raise
            raise BadFile(self.url(name), "is altered") from None

    def delete(self, name: str) -> None:
        """Deletes a file and its half-written form. Either may be missing."""
        FaultPoint.COLD_TIER_WRITE.reach("delete", name)
        self._storage.delete(name)

    def _copy(self, read: Callable[[int], bytes], write: Callable[[bytes], object]) -> str:
        digest = hashlib.sha256()
        while piece := read(_PIECE_BYTES):
            self._check()
            digest.update(piece)
            write(piece)
        return digest.hexdigest()


def _storage_at(location: ColdLocation) -> Storage:
    if not location.is_s3:
        return Directory(location.root)
    from archive_pipeline.cold.bucket import Bucket

    return Bucket(location)


class _OpenFile(io.RawIOBase):
    """A file of the tier, of which each read fetches a range."""

    def __init__(self, size: int, read_range: Callable[[int, int], bytes]) -> None:
        self._size, self._read_range, self._position = size, read_range, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        left = self._size - self._position
        length = left if size is None or size < 0 else min(size, left)
        content = self._read_range(self._position, length) if length > 0 else b""
        self._position += len(content)
        return content
