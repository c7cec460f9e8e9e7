"""Keeps the asset check `verify` up to date with every verification in the journal, whoever ran it.

A failed check stays in sight until a verification passes.
"""

from collections.abc import Mapping

import dagster as dg

from archive_pipeline.defs import internals
from archive_pipeline.defs.assets.partitions import GRIDS, Grid
from archive_pipeline.journal.verifications import (
    VerificationState,
    name_partitions,
    read_verification_states,
)
from archive_pipeline.kinds import Kind
from archive_pipeline.session.session import Session

CHECK = "verify"
_REPEATED = "This repeats the last result, which a run of the asset had hidden."


def keep_result_shown(instance: dg.DagsterInstance, grid: Grid) -> None:
    """Shows the check's last result again. After a run of the asset, Dagster calls it skipped or failed."""
    internals.repeat_hidden_check_result(instance, _key(grid), repeated=_REPEATED)


def update_verify_checks(instance: dg.DagsterInstance, session: Session) -> None:
    """Reports a new result for each kind that has had a verification since the last result."""
    states = read_verification_states(session.archive.journal)
    seen = internals.stored(instance, [_storage_key(grid) for grid in GRIDS.values()])
    for kind, grid in GRIDS.items():
        if (examined := _last_examined(states, kind)) and seen.get(_storage_key(grid)) != examined:
            # The check's own run is about to give its result, with more detail.
            if internals.is_check_running(instance, _key(grid)):
                continue
            shards = range(session.archive.shards)
            of_kind = [states.get((kind, shard), VerificationState(kind, shard)) for shard in shards]
            if verdict := _verdict(of_kind):
                internals.report_check(instance, _key(grid), verdict[0], {"result": verdict[1]})
            internals.store(instance, _storage_key(grid), examined)


def note_own_result(context: dg.OpExecutionContext, session: Session, grid: Grid) -> None:
    """Notes that the check's own run reports this verification, so that `update_verify_checks` does not.

    It notes nothing if a later run has taken that run's place in the UI.
    """
    if internals.is_check_running(context.instance, _key(grid)):
        examined = _last_examined(read_verification_states(session.archive.journal), grid.kind)
        internals.store(context.instance, _storage_key(grid), examined)


def _verdict(states: list[VerificationState]) -> tuple[bool, str] | None:
    """Returns whether the check passes, and why. None if no shard has a fault, but one is unverified."""
    if faulty := [each for each in states if each.faults]:
        shards = ",".join(str(each.shard) for each in faulty)
        return False, (
            f"A verification found faults in {name_partitions(faulty)}: "
            f"{sum(each.faults for each in faulty):,} in all. "
            f"The job verify_archive with `shards: {shards}` names them, and says what to do."
        )
    moments = [each.verified_at for each in states if each.verified_at]
    if len(moments) < len(states):
        return None
    return True, f"Every shard was verified with no fault since {min(moments):%Y-%m-%d %H:%M} UTC."


def _last_examined(states: Mapping[tuple[Kind, int], VerificationState], kind: Kind) -> str:
    """Returns a text that changes whenever a partition of the kind is examined."""
    own = (each for each in states.values() if each.kind is kind and each.examined_at)
    return " ".join(sorted(f"{each.shard}:{each.examined_at:%y%j%H%M%S%f}:{each.faults}" for each in own))


def _key(grid: Grid) -> dg.AssetCheckKey:
    return dg.AssetCheckKey(grid.asset_key, CHECK)


def _storage_key(grid: Grid) -> str:
    return f"verified/{grid.kind}"
