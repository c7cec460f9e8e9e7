"""What a restore is asked for, checked without a database."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from uuid import UUID

from archive_pipeline.errors import NOTHING_CHANGED, Refusal
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.planning.etalon_ids import parse_etalon_ids
from archive_pipeline.settings.parameters import Parameters, parse_parameters

SELECTORS = {
    "operation_id": "What this operation archived.",
    "registries": "Records, and the relations that leave them, like person,org.",
    "classifiers": "Classifications, by classifier.",
    "shards": "What was archived from these shards, like 0,4-7.",
}
# The operation parameters that a restore takes too.
PACING = ("revision_block_size", "max_replica_lag_seconds", "max_revisions_per_second")


@dataclass(frozen=True)
class Request:
    """Here `parameters.operation_id` selects: it names the operation that archived the revisions."""

    parameters: Parameters
    etalon_ids: tuple[UUID, ...]
    hold: bool
    # Whether the revisions that `verify` calls needed come back too.
    repair: bool

    @property
    def kinds(self) -> list[Kind]:
        """Registries alone select no classification, and classifiers alone nothing else."""
        registries, classifiers = self.parameters.registries, self.parameters.classifiers
        if not (registries or classifiers):
            return list(Kind)
        return [kind for kind in Kind if (classifiers if kind is Kind.CLASSIFIER else registries)]

    def as_json(self) -> dict[str, object]:
        given = self.parameters.model_dump(mode="json", include={*SELECTORS, *PACING}, exclude_none=True)
        return given | {"etalons": list(map(str, self.etalon_ids)), "hold": self.hold, "repair": self.repair}


def parse_request(
    values: Mapping[str, object],
    *,
    etalons: Sequence[str] = (),
    everything: bool = False,
    hold: bool = False,
    repair: bool = False,
) -> Request:
    """`values` are operation parameters: the selectors, `PACING` and dry_run."""
    if values.get("operation_id", "") is None:
        raise Refusal(f"operation_id: it is empty. Name an operation, or leave it out.\n{NOTHING_CHANGED}")
    request = Request(parse_parameters(values), parse_etalon_ids(etalons), hold, repair)
    narrowed = bool(request.etalon_ids) or any(getattr(request.parameters, name) for name in SELECTORS)
    if not (narrowed or everything):
        raise Refusal(
            "Say what to restore: --etalon, --operation-id, --registries, --classifiers, --shards or --all.\n"
            + NOTHING_CHANGED
        )
    if narrowed and everything:
        raise Refusal(
            f"--all restores everything, so it takes no other selector. Drop one.\n{NOTHING_CHANGED}"
        )
    return request
