"""Progress through archive partitions, each of which is read in the order of its origins' ids."""

from collections.abc import Sequence
from itertools import accumulate
from uuid import UUID

from archive_pipeline.archive.shard import ArchiveShard
from archive_pipeline.operations.reporting.observer import Observer


class Stages:
    def __init__(self, observer: Observer, weights: Sequence[int]) -> None:
        self._observer = observer
        self._weights = weights
        self._starts = [0, *accumulate(weights)]

    def reached(self, stage: int, shard: ArchiveShard, origin_id: UUID) -> None:
        """Ids are spread evenly, so an id says how much of its partition lies before it."""
        done = self._starts[stage] + self._weights[stage] * origin_id.int / 2**128
        self._observer.progress(done / max(1, self._starts[-1]), f"{shard}")
