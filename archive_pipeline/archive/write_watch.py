"""Noticing that someone else has added rows to a partition, or deleted some."""

from typing import NamedTuple


class CountVersion(NamedTuple):
    """A partition's rows of `archived_count`. Whoever adds or deletes revisions changes them."""

    revisions: int
    writers: str | None


class WriteWatch:
    """Once it has seen another's write, it stays disturbed."""

    def __init__(self, version: CountVersion) -> None:
        self._ours = {version}
        # While this is set, we delete no origin's last revision, unless another has deleted some too.
        self.origins_stay = False

    def is_undisturbed(self, version: CountVersion) -> bool:
        self._ours &= {version}
        return bool(self._ours)

    def expect(self, version: CountVersion) -> None:
        """Our own write, which may yet be rolled back."""
        self._ours.add(version)
