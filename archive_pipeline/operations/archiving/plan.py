"""What an archive operation will do. It holds no password, so Dagster may store it."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from archive_pipeline.operations.archiving.deadline import Deadline
from archive_pipeline.operations.planning.rule import Rule
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.store.shard import LiveShard
from archive_pipeline.store.walk import Span


class Mode(StrEnum):
    ARCHIVE = "archive"
    TRUNCATE = "truncate"
    DRY_RUN = "dry_run"


@dataclass(frozen=True)
class Operation:
    """What all the passes of an operation share."""

    operation_id: str
    # None in a dry run, which is not journalled.
    execution_id: int | None
    mode: Mode
    parameters: Parameters
    rule: Rule
    deadline: Deadline | None
    resume_key: str
    # Where the live store and the archive were at the start.
    addresses: tuple[str, ...]
    relation_scopes: Mapping[str, str | None]


@dataclass(frozen=True)
class Pass:
    operation: Operation
    shard: LiveShard
    # None for all.
    names: tuple[str, ...] | None
    # The scopes that the shard has besides.
    skipped_scopes: tuple[str, ...]
    span: Span
    # Whether an earlier execution did the etalons before the span.
    resumed: bool
    # Whether the execution that this one goes on from left the partition in need of a vacuum.
    lost_rows: bool
    inserted_revisions: int
    # The part of the operation's progress, from 0 to 1, that this pass stands for.
    share: tuple[float, float]


@dataclass(frozen=True)
class Plan:
    operation: Operation
    passes: tuple[Pass, ...]
    notes: tuple[str, ...]
    # Set when the operation began outside its window, and so has no passes.
    stopped: str | None = None
