"""Keeps the cold tier's files in an S3 bucket.

We send only four kinds of request, all under our prefix: list, get, put and delete. A file goes up in one
request, so a failed or killed upload leaves nothing on the server. We send no HEAD, since its answer has no
body that could tell a missing file from a missing bucket, or name any other cause.
"""

import hashlib
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any

from archive_pipeline.cold.calls import note_progress
from archive_pipeline.cold.errors import TierDenied
from archive_pipeline.cold.s3_client import S3Client
from archive_pipeline.cold.s3_errors import EmptyRange, NoSuchBucket, NoSuchKey
from archive_pipeline.settings.cold import ColdLocation

_PIECE_BYTES = 2**20


class Bucket:
    """A `Storage` under a prefix of a bucket."""

    def __init__(self, location: ColdLocation) -> None:
        self._client, self._prefix = S3Client(location), location.prefix

    def exists(self) -> bool:
        try:
            next(self._pages("", MaxKeys=1))
        except NoSuchBucket:
            return False
        return True

    def has_folder(self, folder: str) -> bool:
        return self._first_name(_with_slash(folder)) is not None

    def top_folders(self) -> list[str]:
        found = (each for page in self._pages("", Delimiter="/") for each in page.get("CommonPrefixes", ()))
        return sorted(each["Prefix"].removeprefix(self._prefix).removesuffix("/") for each in found)

    def files_in(self, folder: str) -> list[str]:
        return list(self._files(folder, Delimiter="/"))

    def sizes(self, folder: str) -> dict[str, int]:
        return self._files(folder)

    def size(self, name: str) -> int:
        try:
            answer = self._get(name, 0, 1)
        except EmptyRange:
            return 0
        return int(answer.get("ContentRange", "").rpartition("/")[2] or answer["ContentLength"])

    def read(self, name: str, offset: int, length: int) -> bytes:
        with suppress(EmptyRange):
            return bytes(self._get(name, offset, length)["Body"])
        return b""

    def write(self, name: str, content: IO[bytes], check: Callable[[], None]) -> None:
        self._client.request("put_object", Key=self._prefix + name, Body=content, ContentMD5=_md5(content))

    def delete(self, name: str) -> None:
        with suppress(NoSuchKey):
            self._client.request("delete_object", Key=self._prefix + name)

    def _get(self, name: str, offset: int, length: int) -> dict[str, Any]:
        arguments = {"Key": self._prefix + name, "Range": f"bytes={offset}-{offset + length - 1}"}
        with suppress(NoSuchKey):
            with suppress(TierDenied):
                return self._client.request("get_object", **arguments)
            # A user who may list only a prefix is denied a missing file too, so we ask the listing. If the
            # file is there, another command may just have written it.
            if self._first_name(name) == name:
                return self._client.request("get_object", **arguments)
        raise FileNotFoundError(name)

    def _files(self, folder: str, **options: object) -> dict[str, int]:
        found = self._list(_with_slash(folder), **options)
        # Other programs mark a folder with an empty object whose name ends with a slash.
        return {name: size for name, size in found if name and not name.endswith("/")}

    def _first_name(self, start: str) -> str | None:
        return next((name for name, _ in self._list(start, MaxKeys=1)), None)

    def _list(self, start: str, **options: object) -> Iterator[tuple[str, int]]:
        """Yields the name and the size of each object whose name begins with `start`, in order."""
        for page in self._pages(start, **options):
            for each in page.get("Contents", ()):
                yield each["Key"].removeprefix(self._prefix), each["Size"]

    def _pages(self, start: str, **options: object) -> Iterator[dict[str, Any]]:
        # Our prefix ends with a slash, so a policy's condition such as "prefix/*" matches every listing.
        while True:
            page = self._client.request("list_objects_v2", Prefix=self._prefix + start, **options)
            note_progress()
            yield page
            if not page["IsTruncated"]:
                return
            options["ContinuationToken"] = page["NextContinuationToken"]


def _with_slash(folder: str) -> str:
    return f"{folder}/" if folder else ""


def _md5(content: IO[bytes]) -> str:
    """Returns the one checksum that every S3 server verifies. A bucket with Object Lock requires one."""
    digest = hashlib.md5(usedforsecurity=False)
    while piece := content.read(_PIECE_BYTES):
        digest.update(piece)
    content.seek(0)
    return b64encode(digest.digest()).decode()
