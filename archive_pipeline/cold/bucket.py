"""Keeps the cold tier's files in an S3 bucket."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

import pyarrow as pa
from pyarrow import fs

from archive_pipeline.cold.errors import TierFailure, TierOutage
from archive_pipeline.settings.cold import ColdLocation

_PERMANENT = re.compile("ACCESS_DENIED|ACCESS_KEY|SIGNATURE|TOKEN|NO_SUCH_BUCKET|HTTP status (301|40[0-5])")
_SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


class Bucket:
    """A `Storage` under a prefix of a bucket."""

    def __init__(self, location: ColdLocation) -> None:
        self._location, self._root = location, location.root
        scheme, _, address = (location.endpoint or "").partition("://")
        with self._translating_errors():
            self._files = fs.S3FileSystem(
                scheme=scheme or None,
                endpoint_override=address or None,
                connect_timeout=5,
                request_timeout=15,
                retry_strategy=fs.AwsStandardS3RetryStrategy(3),
                allow_delayed_open=True,
            )

    def exists(self) -> bool:
        with self._translating_errors():
            return bool(self._files.get_file_info(self._root.partition("/")[0]).type == fs.FileType.Directory)

    def has_folder(self, folder: str) -> bool:
        with self._translating_errors():
            return bool(self._files.get_file_info(f"{self._root}/{folder}").type == fs.FileType.Directory)

    def top_folders(self) -> list[str]:
        with self._translating_errors():
            found = self._files.get_file_info(fs.FileSelector(self._root, allow_not_found=True))
        return sorted(each.base_name for each in found if not each.is_file)

    def files_in(self, folder: str) -> list[str]:
        selector = fs.FileSelector(f"{self._root}/{folder}".rstrip("/"), allow_not_found=True)
        with self._translating_errors():
            found = self._files.get_file_info(selector)
        return sorted(each.path[len(self._root) + 1 :] for each in found if each.is_file)

    def sizes(self, folder: str) -> dict[str, int]:
        selector = fs.FileSelector(f"{self._root}/{folder}", recursive=True, allow_not_found=True)
        with self._translating_errors():
            found = self._files.get_file_info(selector)
        return {each.path[len(self._root) + 1 :]: each.size for each in found if each.is_file}

    def size(self, name: str) -> int:
        with self._translating_errors(), self._files.open_input_file(f"{self._root}/{name}") as file:
            return int(file.size())

    def read(self, name: str, offset: int, length: int) -> bytes:
        with self._translating_errors(), self._files.open_input_file(f"{self._root}/{name}") as file:
            return bytes(file.read_at(length, offset))

    def write(self, name: str, content: IO[bytes], check: Callable[[], None]) -> None:
        path = f"{self._root}/{name}"
        with self._translating_errors(), self._files.open_output_stream(path, compression=None) as output:
            while piece := content.read(2**23):
                check()
                output.write(piece)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError), self._translating_errors():
            self._files.delete_file(f"{self._root}/{name}")

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        """Turns the file system's errors into ours, with no credential in the message."""
        try:
            yield
        except FileNotFoundError:
            raise
        except (OSError, pa.ArrowInvalid) as error:
            cause = " ".join(str(error).split()).rstrip(".")
            for secret in filter(None, map(os.getenv, _SECRETS)):
                cause = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "…", cause)
            is_transient = "AWS Error" in cause and not _PERMANENT.search(cause)
            error_class = TierOutage if is_transient else TierFailure
            raise error_class(f"The cold tier {self._location}: {cause}.") from None
