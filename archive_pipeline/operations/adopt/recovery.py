"""Makes the archive's lists agree with the cold tier: steps 3 and 4 of a recovery."""

from collections.abc import Sequence
from functools import partial
from uuid import UUID

from archive_pipeline.archive.columns import Rename
from archive_pipeline.archive.partition import OpenPartition
from archive_pipeline.errors import Failure
from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.gate.waits import wait_for_standbys
from archive_pipeline.operations.adopt.intake import Intake
from archive_pipeline.operations.adopt.report import Recovered
from archive_pipeline.operations.adopt.survey import PartitionFiles, compare_folders
from archive_pipeline.tiers.cold_access import cold_files, cold_tier, write_to

_PAGE_ORIGINS = 5000


class TierRecovery:
    """Rebuilds the lists of files from these folders, and counts in `recovered`."""

    def __init__(self, throttle: Throttle, prefixes: Sequence[str], recovered: Recovered) -> None:
        self._throttle, self._session = throttle, throttle.session
        self._prefixes, self._recovered = prefixes, recovered

    def give_up_missing_files(self) -> int:
        """Deletes the rows of the missing and the doubtful files. Returns how many shards the files need.

        A doubtful file loses its row in the same transaction, so from then on nothing deletes it.
        """
        compared = self._compare()
        for files in compared:
            if files.missing or files.doubtful:
                write_to(self._throttle, files.partition, partial(_give_up, files))
                self._recovered.missing_files += len(files.missing)
        return max(files.partition.number + 1 for files in compared)

    def take_in_files(self, execution_id: int, renames: Sequence[Rename]) -> None:
        """Takes in every file that no row names. The tables of all their partitions must exist."""
        throttle, compared = self._throttle, self._compare()
        total, done = max(1, sum(size for files in compared for size in files.unknown.values())), 0
        for files in compared:
            partition = files.partition
            if files.unknown:
                new_names = {each.old: each.new for each in renames if each.kind is partition.kind}
                intake = Intake(throttle, partition, execution_id, new_names, self._recovered)
                for name in filter(files.unknown.__contains__, files.to_take_in):
                    throttle.observer.progress(done / total, f"taking in the files of {partition}")
                    intake.take_in(name)
                    done += files.unknown[name]
            if files.unknown or files.unlisted:
                cold_files(throttle, partition, execution_id).delete_unlisted_files()
            after = None
            while after := write_to(throttle, partition, partial(self._forget_lost_origins, after)):
                pass

    def confirm(self) -> None:
        """Fails unless the lists agree with the tier, on the standbys too, but for the reported files."""
        session, tier = self._session, cold_tier(self._session)
        for database in {each for schema in session.archive.schemas for each in schema.placed_on}:
            wait_for_standbys(session, database, self._throttle.observer)
        compared, strangers = session.retry(partial(compare_folders, session, self._prefixes))
        reported = "\n".join(self._recovered.unusable)
        self._recovered.unusable += strangers
        for files in compared:
            for name in (*files.unknown, *(file.name for file in files.missing)):
                if tier.url(name) not in reported:
                    raise Failure(f"The archive or {tier.url(name)} has changed meanwhile. Adopt again.")

    def _compare(self) -> list[PartitionFiles]:
        return self._session.retry(partial(compare_folders, self._session, self._prefixes))[0]

    def _forget_lost_origins(self, after: UUID | None, archived: OpenPartition) -> UUID | None:
        """Forgets the next origins that have no revision left. No purge would find their external ids."""
        limit = self._throttle.step(_PAGE_ORIGINS)
        origin_ids = archived.next_origins(after, limit)
        archived.forget_origins(origin_ids)
        return origin_ids[-1] if len(origin_ids) == limit else None


def _give_up(files: PartitionFiles, archived: OpenPartition) -> None:
    for file in files.missing:
        archived.files.replace(file)
    archived.files.disown([each.id for each in files.missing] + [each.id for each in files.doubtful])
