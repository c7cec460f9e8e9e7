"""What a restore is asked for, checked without a database."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from uuid import UUID

from archive_pipeline.errors import NOTHING_CHANGED, Refusal
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.etalon_ids import parse_etalon_ids
from archive_pipeline.settings.parameters import Parameters, parse_parameters

_SELECTORS = ("operation_id", "registries", "classifiers", "shards")
# The operation parameters that a restore takes too.
PACING = ("revision_block_size", "max_replica_lag_seconds", "max_revisions_per_second")


@dataclass(frozen=True)
class Request:
    """Here `parameters.operation_id` selects: it names the operation that archived the revisions."""

    parameters: Parameters
    etalon_ids: tuple[UUID, ...]
    hold: bool

    @property
    def kinds(self) -> list[Kind]:
        """Registries alone select no classification, and classifiers alone nothing else."""
        registries, classifiers = self.parameters.registries, self.parameters.classifiers
        if not (registries or classifiers):
            return list(Kind)
        return [kind for kind in Kind if (classifiers if kind is Kind.CLASSIFIER else registries)]

    def as_json(self) -> dict[str, object]:
        given = self.parameters.model_dump(mode="json", include={*_SELECTORS, *PACING}, exclude_none=True)
        return given | {"etalons": list(map(str, self.etalon_ids)), "hold": self.hold}


def parse_request(
    values: Mapping[str, object], *, etalons: Sequence[str] = (), everything: bool = False, hold: bool = False
) -> Request:
    """`values` are operation parameters: the selectors, `PACING` and dry_run."""
    request = Request(parse_parameters(values), parse_etalon_ids(etalons), hold)
    narrowed = bool(request.etalon_ids) or any(getattr(request.parameters, name) for name in _SELECTORS)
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
