"""Stores whole files durably in the cold tier's directory or bucket, and reads and deletes them.

We never create the tier's root. If it is missing, a disk may be unmounted or a name mistyped. Such a place
must neither get our files nor be taken for an empty tier.
"""

import hashlib
import io
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, TYPE_CHECKING, Any, cast

from archive_pipeline.cold.calls import StorageCalls, note_progress
from archive_pipeline.cold.directory import Directory
from archive_pipeline.cold.errors import BadFile, TierFailure, TierOutage
from archive_pipeline.cold.probe_names import is_probe
from archive_pipeline.cold.storage import Storage
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.postgres.errors import PATIENCE_SECONDS
from archive_pipeline.settings.cold import ColdLocation
from archive_pipeline.settings.system import Key

# `status` looks at the tier, and must start quickly. So pyarrow is imported only where it is needed.
if TYPE_CHECKING:
    import pyarrow as pa

# A request that takes too long looks like a hang. So we ask for little at first, and for more if it is quick.
_FIRST_PIECE_BYTES = 2**20
_PIECE_BYTES = 8 * 2**20
_QUICK_SECONDS = 5
# Parquet's reader asks for one column at a time. One request of this size serves many small columns.
_READ_AHEAD_BYTES = 2**19


class ColdTier:
    """The files under one location, by relative name. No method waits for ever, or beyond a stop."""

    def __init__(
        self,
        location: ColdLocation | None,
        check: Callable[[], None] = lambda: None,
        patience: float = PATIENCE_SECONDS,
        on_silence: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`check` raises on a stop. The waiting thread calls it before each request, and often during it.

        After `patience` seconds with no answer, a method raises `TierSilent`. From a few seconds until then,
        `on_silence` is called often, with words for the user.
        """
        if location is None:
            raise TierFailure(f"The archive has frozen revisions, but {Key.COLD_URL} is not set.")
        self.location, self._check = location, check
        self._call = StorageCalls(location, check, patience, on_silence).make
        self._piece_bytes = _FIRST_PIECE_BYTES
        self._storage = _storage_at(location)

    def url(self, name: str) -> str:
        return f"{self.location}/{name}"

    def exists(self) -> bool:
        return self._call(self._storage.exists)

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
                "create the directory on the disk that is to keep the files, below its mount point."
            )
        raise TierFailure(f"The cold tier {self.location}: {problem}")

    def has_folder(self, folder: str) -> bool:
        return self._call(partial(self._storage.has_folder, folder))

    def top_folders(self) -> list[str]:
        self.confirm_present()
        return self._call(self._storage.top_folders)

    def lines(self, name: str) -> list[str]:
        """Returns the lines of a small text file, or none if it is missing."""
        try:
            # With a single request, we get one whole version of a file that another command is replacing.
            content = self._call(partial(self._storage.read, name, 0, _FIRST_PIECE_BYTES))
        except FileNotFoundError:
            self.confirm_present()
            return []
        return content.decode(errors="replace").splitlines()

    def sizes(self, folder: str) -> dict[str, int]:
        """Returns the size of every file in the folder and below it, by name. Probes are left out."""
        self.confirm_present()
        sizes = self._call(partial(self._storage.sizes, folder))
        return {name: size for name, size in sizes.items() if not is_probe(name)}

    def probes(self, folder: str) -> list[str]:
        """Returns the names of the probes that are directly in the folder, or with "" in the root."""
        return list(filter(is_probe, self._call(partial(self._storage.files_in, folder))))

    def put(self, name: str, content: IO[bytes]) -> str:
        """Stores a file durably, reads it back, and returns its SHA-256."""
        FaultPoint.COLD_TIER_WRITE.reach("upload", name)
        content.seek(0)
        sent = self._copy(content.read, lambda _: None)
        self.confirm_present()
        with _lending(content) as lent:
            self._call(partial(self._storage.write, name, lent, note_progress), changes=name)
        with suppress(BadFile):
            if self.get(name, lambda _: None) == sent:
                return sent
        raise TierOutage(f"The cold tier's file {self.url(name)} did not read back as we wrote it")

    def get(self, name: str, write: Callable[[bytes], object]) -> str:
        """Passes a file's content to `write` in pieces, and returns its SHA-256."""
        with self.opened(name) as file:
            return self._copy(file.read, write)

    @contextmanager
    def opened(self, name: str) -> Iterator["pa.NativeFile"]:
        """Opens a file for random access. Raises `BadFile` if it is missing.

        Read it on one thread, with no `pre_buffer`: Arrow's own threads must not wait in Python at exit.
        """
        import pyarrow as pa

        try:
            file = _RangeFile(self._call(partial(self._storage.size, name)), partial(self._read, name))
            try:
                yield pa.PythonFile(io.BufferedReader(file, _READ_AHEAD_BYTES), "r")
            except Exception:
                # Arrow may have wrapped a stop or an outage, which would then pass for an altered file.
                if file.error:
                    raise file.error from None
                raise
        except FileNotFoundError:
            self.confirm_present()
            raise BadFile(self.url(name), "is missing") from None

    @contextmanager
    def decoding(self, name: str) -> Iterator[None]:
        """Turns the Parquet reader's errors about content into `BadFile`, and lets I/O errors pass."""
        import pyarrow as pa

        try:
            yield
        except (OSError, pa.ArrowException) as error:
            if isinstance(error, FileNotFoundError) or getattr(error, "errno", None):
                raise
            raise BadFile(self.url(name), "is altered") from None

    def delete(self, name: str) -> None:
        """Deletes a file and its half-written form. Either may be missing. It is tried after a stop too.

        A delete that we stopped waiting for may still take effect, so never write that name again.
        """
        FaultPoint.COLD_TIER_WRITE.reach("delete", name)
        self._call(partial(self._storage.delete, name), changes=name, cleans_up=True)

    def _read(self, name: str, offset: int, length: int) -> bytes:
        """Reads the range, or its first piece."""
        began, most = time.monotonic(), self._piece_bytes
        piece = self._call(partial(self._storage.read, name, offset, min(length, most)))
        if len(piece) == most and time.monotonic() < began + _QUICK_SECONDS:
            self._piece_bytes = min(2 * most, _PIECE_BYTES)
        return piece

    def _copy(self, read: Callable[[int], bytes], write: Callable[[bytes], object]) -> str:
        digest = hashlib.sha256()
        while piece := read(_PIECE_BYTES):
            self._check()
            digest.update(piece)
            write(piece)
        return digest.hexdigest()


def _storage_at(location: ColdLocation) -> Storage:
    """Returns the directory or the bucket, and sends no request."""
    if not location.is_s3:
        return Directory(location.root)
    from archive_pipeline.cold.bucket import Bucket

    return Bucket(location)


class _RangeFile(io.RawIOBase):
    """A file of which each read calls `read_range` with an offset and a length. That may return less."""

    def __init__(self, size: int, read_range: Callable[[int, int], bytes]) -> None:
        self._size, self._read_range, self._position = size, read_range, 0
        # What a read has raised.
        self.error: Exception | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._size - self._position)
        try:
            content = self._read_range(self._position, length) if length > 0 else b""
        except Exception as error:
            self.error = error
            raise
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


@contextmanager
def _lending(content: IO[bytes]) -> Iterator[IO[bytes]]:
    """Yields a view of the file for a write that we may abandon. After the block, the view touches nothing.

    The owner may then close the file or send it again. It is left at its end.
    """
    lock, size, is_lent = threading.Lock(), content.seek(0, os.SEEK_END), True

    def read_range(offset: int, length: int) -> bytes:
        note_progress()
        with lock:
            if not is_lent:
                raise ValueError("The upload was abandoned.")
            content.seek(offset)
            return content.read(length)

    try:
        yield cast(IO[bytes], _RangeFile(size, read_range))
    finally:
        with lock:
            is_lent = False
            content.seek(size)
