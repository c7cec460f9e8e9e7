"""What the cold tier needs of a directory or a bucket. Only `ColdTier` calls these methods."""

from collections.abc import Callable
from typing import IO, Protocol


class Storage(Protocol):
    """Files by their names under the tier's root. Each method blocks, and makes one attempt.

    A missing file raises `FileNotFoundError`. Any other error is a `TierFailure`, or a `TierOutage` if the
    same call may succeed later.

    `calls.py` runs each call on a thread that it may abandon, so a method must leave no thread that keeps
    the process alive. One that makes many requests calls `note_progress` between them, or looks like a hang.
    """

    def exists(self) -> bool:
        """Tells whether the directory or the bucket is there."""

    def has_folder(self, folder: str) -> bool: ...

    def top_folders(self) -> list[str]:
        """Returns the names of the folders in the root."""

    def files_in(self, folder: str) -> list[str]:
        """Returns the names of the files that are directly in the folder, or with "" in the root."""

    def sizes(self, folder: str) -> dict[str, int]:
        """Returns the size of every file in the folder and below it, by name. A missing folder has none."""

    def size(self, name: str) -> int: ...

    def read(self, name: str, offset: int, length: int) -> bytes: ...

    def write(self, name: str, content: IO[bytes], check: Callable[[], None]) -> None:
        """Stores a file durably. It appears whole or not at all.

        Call `check` after each piece has arrived. It shows progress, and raises to cut the transfer short.
        Each read of `content` does that too, which is enough for a write that does nothing but send.
        """

    def delete(self, name: str) -> None:
        """Deletes a file durably, with whatever a write of it has left. It may be missing."""
