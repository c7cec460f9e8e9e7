"""Going on from where earlier executions of the same selection and rule got to."""

import hashlib
import json
from collections.abc import Iterable

from archive_pipeline.archive.journal import Journal
from archive_pipeline.archive.progress import BEFORE_ANY_LSN, ResumePoint, forget_progress, resume_points
from archive_pipeline.operations.archiving.plan import Mode
from archive_pipeline.operations.planning.rule import RULE_PARAMETERS
from archive_pipeline.operations.planning.selection import SELECTION_PARAMETERS, Partitions
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.store.shard import LiveShard

BEGINNING = ResumePoint(BEFORE_ANY_LSN, finished=False, lost_rows=False)
RESUME_PARAMETERS = (*SELECTION_PARAMETERS, *RULE_PARAMETERS)


def resume_key_of(parameters: Parameters, mode: Mode, partitions: Partitions | None) -> str:
    """What an operation must share with a stopped one to go on from it."""
    shared = parameters.model_dump(mode="json", include={*RESUME_PARAMETERS})
    described = json.dumps([mode, shared, partitions and sorted(partitions)], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()[:32]


def points_reached(
    journal: Journal, resume_key: str, shards: Iterable[LiveShard]
) -> dict[LiveShard, ResumePoint]:
    """Empty when there is nothing to go on from."""
    if not (recorded := resume_points(journal, resume_key)):
        return {}
    points = {shard: recorded.get((shard.kind, shard.number), BEGINNING) for shard in shards}
    if all(point.finished for point in points.values()):
        # It ended after its last pass, as in the vacuum. Going on from there would waste this window.
        forget_progress(journal, resume_key)
        return {}
    return points
