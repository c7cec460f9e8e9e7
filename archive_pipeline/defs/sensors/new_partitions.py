"""New registries, classifiers and shards become partitions."""

import json

from dagster import DefaultSensorStatus, SensorEvaluationContext, SensorResult, sensor

from archive_pipeline.defs.partitions import GRIDS, SHARDS, add_keys
from archive_pipeline.defs.ticks import once_configured
from archive_pipeline.operations.monitoring.discovery import discover
from archive_pipeline.operations.site import Site
from archive_pipeline.settings.system import properties_path

# Well inside the minute that Dagster gives a tick. A large store takes several ticks, once.
_READ_FOR_SECONDS = 10


@sensor(minimum_interval_seconds=120, default_status=DefaultSensorStatus.RUNNING)
@once_configured
def archive_partitions(context: SensorEvaluationContext) -> SensorResult:
    """Adds new registries, classifiers and shards as partitions. It reads only the etalons that are new."""
    with Site(properties_path()) as site:
        found = discover(site, json.loads(context.cursor or "{}"), _READ_FOR_SECONDS)
    added = add_keys(context.instance, SHARDS, range(site.settings.shards))
    for kind, names in found.names.items():
        added += add_keys(context.instance, GRIDS[kind].scopes, sorted(names))
    return SensorResult(skip_reason=f"Added {len(added)} partition keys.", cursor=json.dumps(found.read_to))
