"""The list of the long commands. Each gets its flags, its job and its place in operations.yaml from here."""

from functools import cache
from pkgutil import resolve_name

from archive_pipeline.execution.operation import AnyOperation
from archive_pipeline.journal.executions import Mode
from archive_pipeline.settings.parameters import OperationOptions, Parameters

# These are names and not imports, since `check` and `status` are operations too, and read operations.yaml.
# The help lists the commands in this order.
_OPERATIONS = (
    "forecast.operation:Forecast",
    "export.operation:Export",
    "verify.operation:Verify",
    "restore.operation:Restore",
    "freeze.operation:Freeze",
    "expire.operation:Expire",
    "purge.operation:Purge",
    "compact.operation:Compact",
    "rebalance.operation:Rebalance",
    "adopt.operation:Adopt",
)


@cache
def operations() -> dict[str, type[AnyOperation]]:
    """Returns every operation by its name."""
    classes = (resolve_name(f"archive_pipeline.operations.{name}") for name in _OPERATIONS)
    return {each.name: each for each in classes}


def schedulable_jobs() -> dict[str, type[OperationOptions]]:
    """Returns the options of each `job` that operations.yaml can name."""
    others = {name: each.scheduled_options() for name, each in operations().items() if each.schedulable}
    return {Mode.ARCHIVE: Parameters, **others}
