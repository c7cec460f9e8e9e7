"""Keeps the cold tier's files in a directory. A file is written under another name, and then renamed."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO

from archive_pipeline.cold.calls import note_progress
from archive_pipeline.cold.errors import TierFailure
from archive_pipeline.fault_points import FaultPoint

_PIECE_BYTES = 2 * 2**20


class Directory:
    """A `Storage` on a mounted disk."""

    def __init__(self, root: str) -> None:
        self._root = Path(root)

    def exists(self) -> bool:
        return self.has_folder("")

    def has_folder(self, folder: str) -> bool:
        with self._translating_errors():
            return (self._root / folder).is_dir()

    def top_folders(self) -> list[str]:
        with self._translating_errors():
            return sorted(each.name for each in self._root.iterdir() if each.is_dir())

    def sizes(self, folder: str) -> dict[str, int]:
        found: dict[str, int] = {}
        # A folder may be missing, and another command may delete a file while we look.
        with self._translating_errors(), suppress(FileNotFoundError):
            for each in list((self._root / folder).iterdir()):
                note_progress()
                name = f"{folder}/{each.name}"
                with suppress(FileNotFoundError):
                    found |= self.sizes(name) if each.is_dir() else {name: each.stat().st_size}
        return found

    def size(self, name: str) -> int:
        with self._translating_errors():
            return (self._root / name).stat().st_size

    def read(self, name: str, offset: int, length: int) -> bytes:
        with self._translating_errors(), (self._root / name).open("rb") as file:
            file.seek(offset)
            return file.read(length)

    def write(self, name: str, content: IO[bytes], check: Callable[[], None]) -> None:
        path, partial = self._root / name, self._root / _partial(name)
        with self._translating_errors(missing=TierFailure):
            self._make_folders(PurePosixPath(name).parent)
            with partial.open("wb") as output:
                while piece := content.read(_PIECE_BYTES):
                    output.write(piece)
                    # One flush of the whole file to a slow network disk would look like a hang.
                    output.flush()
                    os.fsync(output.fileno())
                    check()
            FaultPoint.COLD_TIER_WRITE.reach("flush", name)
            check()
            partial.rename(path)
            _flush(path.parent)

    def delete(self, name: str) -> None:
        with self._translating_errors():
            for path in (self._root / _partial(name), self._root / name):
                with suppress(FileNotFoundError):
                    path.unlink()
                    _flush(path.parent)

    def _make_folders(self, folder: PurePosixPath) -> None:
        """Creates `folder` durably. It fails if the root has gone, as when its disk was unmounted."""
        directory = self._root
        for part in folder.parts:
            if not (directory := directory / part).is_dir():
                # The files have payloads, which not every user of the machine may read.
                directory.mkdir(0o770, exist_ok=True)
                _flush(directory.parent)

    @contextmanager
    def _translating_errors(self, missing: type[Exception] = FileNotFoundError) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if isinstance(error, missing):
                raise
            raise TierFailure(f"The cold tier {self._root}: {error}.") from None


def final_name(name: str) -> str:
    """Returns the final name of a half-written file. Any other name is returned as it is."""
    return re.sub(r"/\.([^/]+)\.partial$", r"/\1", name)


def _partial(name: str) -> PurePosixPath:
    path = PurePosixPath(name)
    return path.with_name(f".{path.name}.partial")


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
