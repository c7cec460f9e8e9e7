"""What can go wrong with the cold tier. A command can catch these without importing pyarrow."""

from archive_pipeline.errors import Failure
from archive_pipeline.postgres.errors import DatabaseFailure, Transient


class TierFailure(DatabaseFailure):
    """The tier is not where the settings say, or it rejected a request."""


class TierOutage(TierFailure, Transient):
    """A failure of the tier after which the same request may succeed."""


class BadFile(Failure):
    """A file is missing, or is not as we wrote it. Another command may just have replaced it."""

    def __init__(self, path: str, fault: str) -> None:
        self.finding = f"{path} {fault}"
        super().__init__(f"The cold tier's file {self.finding}. Put it back from a backup of the cold tier.")


class TierDenied(TierFailure):
    """The tier does not permit this user to do that."""
