from typing import Annotated, Any

import typer

from archive_pipeline.archive.execution import Launch, Status
from archive_pipeline.cli.options import Json, Properties, Reason, given, parameter_flags
from archive_pipeline.cli.output import Output
from archive_pipeline.cli.session import command
from archive_pipeline.operations.compacting.plan import Candidate, disk_needed, plan
from archive_pipeline.operations.compacting.report import Compaction
from archive_pipeline.operations.compacting.rewrite import rewrite
from archive_pipeline.operations.journalled import this_user
from archive_pipeline.operations.pacing.replica_lag import LagWatch
from archive_pipeline.operations.reporting.units import size
from archive_pipeline.settings.parameters import parse_parameters

_PARAMETERS = ("shards", "max_replica_lag_seconds")
_ALLOW_LOCKS = "Where pg_repack can't be used, use VACUUM FULL, which locks the platform out meanwhile."


@parameter_flags(_PARAMETERS)
def compact(
    allow_locks: Annotated[bool, typer.Option("--allow-locks", help=_ALLOW_LOCKS)] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what it would give back.")] = False,
    reason: Reason = None,
    properties: Properties = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Give freed space back to the file system.

    Rewrites, one at a time, each partition that gives back a fifth or more.
    """
    with command(properties, as_json) as (site, output):
        parameters = parse_parameters(given(flags))
        with output.progress("Measuring") as observer:
            candidates = plan(site, parameters.shards, observer, allow_locks=allow_locks)
        compaction = Compaction(candidates)
        headers = ("partition", ">now", ">gives back", ">share", "plan")
        output.table("", headers, [_planned(compaction, each) for each in candidates])
        for node, needed in disk_needed(candidates).items():
            output.say(
                f"{site.store.databases[node].node} needs about {size(needed)} of free disk: "
                "half for the largest new copy, and half for its WAL."
            )
        if not dry_run:
            launch, lag = Launch(this_user(), reason=reason), LagWatch(parameters.max_replica_lag_seconds)
            recorded = parameters.model_dump(mode="json", include={*_PARAMETERS}) | {
                "allow_locks": allow_locks
            }
            with output.progress("Rewriting") as observer:
                compaction = rewrite(site, candidates, launch, recorded, lag, observer)
        _show(output, compaction)


def _planned(compaction: Compaction, candidate: Candidate) -> list[str]:
    name, action = candidate.shard.vistory.name, candidate.method or compaction.outcome(candidate)
    if (room := candidate.room) is None:
        return [name, "", "", "", action]
    return [name, size(room.now), size(room.gives_back), f"{room.gives_back / max(1, room.now):.0%}", action]


def _show(output: Output, compaction: Compaction) -> None:
    rows = [
        [shard.vistory.name, size(done.before), size(done.after), size(done.before - done.after)]
        for shard, done in compaction.rewrites.items()
        if done
    ]
    output.table("Measured", ("partition", ">before", ">after", ">returned"), rows)
    failed = compaction.status is Status.FAILED
    output.conclude(compaction.headline, compaction.all_notes, compaction.as_json(), failed=failed)
