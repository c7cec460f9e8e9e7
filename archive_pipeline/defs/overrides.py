"""A named operation runs by operations.yaml as it is when the run starts. Run config only overrides that."""

import json
from collections.abc import Mapping

from archive_pipeline.defs.step import Step
from archive_pipeline.errors import NOTHING_CHANGED, Refusal
from archive_pipeline.operations.reporting.text_table import TextTable
from archive_pipeline.settings.operations_file import FILE_NAME, NamedOperation
from archive_pipeline.settings.parameters import Parameters, parse_parameters

# A run config that has all of these was not typed as overrides: it is a copy of the operation.
_IN_EVERY_COPY = Parameters().model_dump(exclude_none=True).keys()


def parameters_of_operation(step: Step, named: NamedOperation, overrides: Mapping[str, object]) -> Parameters:
    """Also puts them on the run's page, as the run config doesn't have them."""
    parameters = parse_parameters({**named.parameters.model_dump(exclude_none=True), **overrides})
    in_file, in_force = (each.model_dump(mode="json") for each in (named.parameters, parameters))
    differing = [name for name in in_file if in_force[name] != in_file[name]]
    rows = [
        [name, _spelled(value), _spelled(in_file[name]) if name in differing else "the same"]
        for name, value in in_force.items()
        if name in differing or value != Parameters.model_fields[name].default
    ]
    overridden = f" The run config overrides {', '.join(differing)}." if differing else ""
    if overrides.keys() >= _IN_EVERY_COPY:
        _refuse_stale_copy(named, parameters, differing)
    step.show(
        f"Read {named.name} from {FILE_NAME}.{overridden}",
        TextTable("parameters", ["parameter", "this run", FILE_NAME], rows),
    )
    return parameters


def _refuse_stale_copy(named: NamedOperation, copy: Parameters, differing: list[str]) -> None:
    """The growth sensor makes such copies, and earlier versions left them in Launchpads and past runs."""
    # The growth sensor narrows the shards.
    narrowed = named.parameters.shards is None or {*(copy.shards or ())} <= {*named.parameters.shards}
    if stale := [name for name in differing if not (name == "shards" and narrowed)]:
        raise Refusal(
            f"The run config is a full copy of the operation {named.name}, and {FILE_NAME} now differs from "
            f"it in {', '.join(stale)}. Launch it with an empty run config, or with only the lines that you "
            f"mean to override.\n{NOTHING_CHANGED}"
        )


def _spelled(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return "not set" if value is None else value if isinstance(value, str) else json.dumps(value)
