"""Proving that no archived revision is needed, damaged, missing or live too. It writes nothing."""

from collections.abc import Sequence
from functools import partial

from archive_pipeline.archive.partition import ArchivePartition
from archive_pipeline.engine import preflight
from archive_pipeline.engine.observer import Observer
from archive_pipeline.engine.pause import wait_before_starting
from archive_pipeline.engine.preflight import Inventory, take_inventory
from archive_pipeline.engine.selection import unknown_shards
from archive_pipeline.engine.session import Session
from archive_pipeline.engine.throttle import Throttle
from archive_pipeline.errors import refuse_any
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.verify.findings import Fault, Findings
from archive_pipeline.operations.verify.inspection import Inspection
from archive_pipeline.postgres.errors import before_any_write
from archive_pipeline.settings.options import Option, parameter_options
from archive_pipeline.settings.parameters import LIMIT_PARAMETERS, Parameters

VERIFY_OPTIONS = (
    Option("shards", "Only these shards of the archive, like 0,4-7.", list, None),
    *parameter_options(*LIMIT_PARAMETERS),
)
PAGE_ROWS = 50_000


def verify(
    session: Session, parameters: Parameters, observer: Observer, kinds: Sequence[Kind] | None = None
) -> Findings:
    """Of these kinds, on the archive's shards that `parameters` name; by default all."""
    findings, numbers = Findings(), parameters.shards or range(session.settings.shards)
    wait_before_starting(session, observer)
    with before_any_write():
        refuse_any(unknown_shards(session, numbers))
        inventory = take_inventory(session, kinds)
        live = [shard for kind in inventory.kinds for shard in session.store.catalog.shards[kind]]
        refuse_any(
            preflight.live_problems(session, live) + preflight.archive_problems(session, inventory.kinds, [])
        )
        for kind in session.store.catalog.kinds:
            if kinds is None or kind in kinds:
                _find_dropped(session, findings, inventory, kind, numbers)
        partitions = [each for each in inventory.partitions if each.number in numbers]
        weights = [sum(partition.counts().values()) for partition in partitions]

    def report_progress(number: int, share: float) -> None:
        done = sum(weights[:number]) + weights[number] * share
        observer.progress(done / max(1, sum(weights)), str(partitions[number]))

    throttle = Throttle(session, parameters, observer)
    for number, partition in enumerate(partitions):
        attached = throttle.run(partition.is_attached)
        findings.add(Fault.DROPPED, not attached, [_named(partition)])
        Inspection(throttle, partition, PAGE_ROWS, partial(report_progress, number)).run(findings)
    if wiped := findings.wiped.total():
        findings.notes.append(
            f"{wiped:,} revisions belong to wiped origins, which no read can reach. "
            "`archive-pipeline purge` erases them."
        )
    if findings.in_transit:
        findings.notes.append(
            f"{findings.in_transit:,} revisions are in both places while an operation is moving them. "
            "Verify again when it has ended."
        )
    if findings.unchecked:
        findings.notes.append(
            f"{findings.unchecked:,} revisions have no checksum, so their content was not checked. Those of "
            "format version 1 get one from the next run."
        )
    return findings


def _find_dropped(
    session: Session, findings: Findings, inventory: Inventory, kind: Kind, numbers: Sequence[int]
) -> None:
    expected = {each.number for each in inventory.dropped if each.kind is kind}
    expected |= session.archive.journal.shards_ever_archived(kind)
    gone = expected.intersection(numbers) - {partition.number for partition in inventory.of(kind)}
    findings.add(Fault.DROPPED, len(gone), (_named(session.archive.partition(kind, n)) for n in sorted(gone)))


def _named(partition: ArchivePartition) -> str:
    return f"{partition.vistory} on {partition.database.node}"
