"""What can go wrong with the cold tier. A command can catch these without importing pyarrow."""

from archive_pipeline.advice import Advice
from archive_pipeline.errors import Failure
from archive_pipeline.postgres.errors import DatabaseFailure, OutOfPatience, Transient


class TierFailure(DatabaseFailure):
    """The tier is not where the settings say, or it rejected a request."""


class TierOutage(TierFailure, Transient):
    """A failure of the tier after which the same request may succeed."""


class TierSilent(TierOutage, OutOfPatience):
    """The tier has not answered for so long that we gave up. A write or a delete may still take effect."""


class BadFile(Failure):
    """A file is missing, or is not as we wrote it. Another command may just have replaced it."""

    def __init__(self, path: str, fault: str) -> None:
        self.path, self.finding, self.is_missing = path, f"{path} {fault}", fault == "is missing"
        super().__init__(
            f"The cold tier's file {self.finding}. Put it back from a backup of the cold tier. If it is "
            f"gone, or the archive was recovered from a backup, {Advice.ADOPT_RECOVERY}"
        )


class TierDenied(TierFailure):
    """The tier does not permit this user to do that."""
