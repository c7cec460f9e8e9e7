"""Stores whole files durably in the cold tier's directory or bucket, and reads and deletes them.

We never create the tier's root. If it is missing, a disk may be unmounted or a name mistyped. Such a place
must neither get our files nor be taken for an empty tier.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO

import pyarrow as pa
from pyarrow import fs

from archive_pipeline.cold.errors import BadFile, TierFailure, TierOutage
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.settings.cold import ColdLocation
from archive_pipeline.settings.system import Key

_PIECE_BYTES = 8 * 2**20
_CONNECT_SECONDS = 5
_SILENCE_SECONDS = 15
# How often the S3 client tries a request. Our own retries come after those, and can be stopped.
_ATTEMPTS = 3
_FROM_S3 = "AWS Error"
_PERMANENT = re.compile("ACCESS_DENIED|ACCESS_KEY|SIGNATURE|TOKEN|NO_SUCH_BUCKET|HTTP status (301|40[0-5])")
_SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


class ColdTier:
    """The files under one location, by relative name. Transfers call `check`, which raises on a stop."""

    def __init__(self, location: ColdLocation | None, check: Callable[[], None] = lambda: None) -> None:
        if location is None:
            raise TierFailure(f"The archive has frozen revisions, but {Key.COLD_URL} is not set.")
        self.location, self._check = location, check
        with self._translating_errors():
            self._files = _s3(location) if location.is_s3 else fs.LocalFileSystem()

    def url(self, name: str) -> str:
        return f"{self.location}/{name}"

    def exists(self) -> bool:
        root = self.location.root
        return self._is_directory(root.partition("/")[0] if self.location.is_s3 else root)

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
        return self._is_directory(self._path(folder))

    def lines(self, name: str) -> list[str]:
        """Returns the lines of a small text file, or none if it is missing."""
        with suppress(BadFile), self.opened(name) as file:
            return list(file.read().decode(errors="replace").splitlines())
        return []

    def sizes(self, folder: str) -> dict[str, int]:
        """Returns the size of every file in the folder and below it, by name."""
        self.confirm_present()
        selector = fs.FileSelector(self._path(folder), recursive=True, allow_not_found=True)
        with self._translating_errors():
            found = self._files.get_file_info(selector)
        below = len(self._path(folder))
        return {folder + each.path[below:]: each.size for each in found if each.is_file}

    def put(self, name: str, content: IO[bytes]) -> str:
        """Stores a file durably, reads it back, and returns its SHA-256."""
        FaultPoint.COLD_TIER_WRITE.reach("upload", name)
        path = self._path(name)
        # An S3 object appears whole or not at all. In a directory we get the same by renaming.
        first = path if self.location.is_s3 else _partial(path)
        content.seek(0)
        with self._translating_errors():
            if not self.location.is_s3:
                self.confirm_present()
                _make_folders(Path(self.location.root), PurePosixPath(name).parent)
            with self._files.open_output_stream(first, compression=None) as output:
                sent = self._copy(content.read, output.write)
            if not self.location.is_s3:
                FaultPoint.COLD_TIER_WRITE.reach("flush", name)
                _flush(Path(first))
                self._files.move(first, path)
                _flush(Path(path).parent)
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
        with self._translating_errors():
            try:
                with self._files.open_input_file(self._path(name)) as file:
                    yield file
            except FileNotFoundError:
                self.confirm_present()
                raise BadFile(self.url(name), "is missing") from None

    @contextmanager
    def decoding(self, name: str) -> Iterator[None]:
        """Turns the Parquet reader's errors about content into `BadFile`, and lets I/O errors pass."""
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            if _FROM_S3 in str(error) or getattr(error, "errno", None):
                raise
            raise BadFile(self.url(name), "is altered") from None

    def delete(self, name: str) -> None:
        """Deletes a file and its half-written form. Either may be missing."""
        FaultPoint.COLD_TIER_WRITE.reach("delete", name)
        path = self._path(name)
        with self._translating_errors():
            for each in [path] if self.location.is_s3 else [_partial(path), path]:
                with suppress(FileNotFoundError):
                    self._files.delete_file(each)
                    if not self.location.is_s3:
                        _flush(Path(path).parent)

    def _is_directory(self, path: str) -> bool:
        with self._translating_errors():
            return bool(self._files.get_file_info(path).type == fs.FileType.Directory)

    def _path(self, name: str) -> str:
        return str(PurePosixPath(self.location.root, name))

    def _copy(self, read: Callable[[int], bytes], write: Callable[[bytes], object]) -> str:
        digest = hashlib.sha256()
        while piece := read(_PIECE_BYTES):
            self._check()
            digest.update(piece)
            write(piece)
        return digest.hexdigest()

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        """Turns the file system's errors into ours, with no credential in the message."""
        try:
            yield
        except (OSError, pa.ArrowInvalid) as error:
            cause = " ".join(str(error).split()).rstrip(".")
            for secret in filter(None, map(os.getenv, _SECRETS)):
                cause = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "…", cause)
            is_transient = _FROM_S3 in cause and not _PERMANENT.search(cause)
            error_class = TierOutage if is_transient else TierFailure
            raise error_class(f"The cold tier {self.location}: {cause}.") from None


def final_name(name: str) -> str:
    """Returns the final name of a half-written file. Any other name is returned as it is."""
    return re.sub(r"/\.([^/]+)\.partial$", r"/\1", name)


def _partial(path: str) -> str:
    folder, _, base = path.rpartition("/")
    return f"{folder}/.{base}.partial"


def _s3(location: ColdLocation) -> fs.S3FileSystem:
    scheme, _, address = (location.endpoint or "").partition("://")
    return fs.S3FileSystem(
        scheme=scheme or None,
        endpoint_override=address or None,
        connect_timeout=_CONNECT_SECONDS,
        request_timeout=_SILENCE_SECONDS,
        retry_strategy=fs.AwsStandardS3RetryStrategy(_ATTEMPTS),
        # A small file then goes in one request, so a kill leaves no unfinished upload in the bucket.
        allow_delayed_open=True,
    )


def _make_folders(root: Path, folder: PurePosixPath) -> None:
    """Creates `folder` durably under `root`. It fails if `root` has gone, as when its disk was unmounted."""
    directory = root
    for part in folder.parts:
        if not (directory := directory / part).is_dir():
            # The files have payloads, which not every user of the machine may read.
            directory.mkdir(0o770, exist_ok=True)
            _flush(directory.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
