"""The sensor that adds the store's registries, classifiers and shards to Dagster as partition keys."""

import json

import dagster as dg

from archive_pipeline.defs.assets.partitions import GRIDS, SHARDS, add_keys
from archive_pipeline.defs.sensors.common import described_sensor, once_configured
from archive_pipeline.gate.pause import current_pause
from archive_pipeline.session.session import Session
from archive_pipeline.settings.system import properties_path
from archive_pipeline.store.scopes import discover

# Dagster gives a tick one minute. The first reading of a large store is spread over several ticks.
_READ_FOR_SECONDS = 10


@described_sensor(minimum_interval_seconds=120)
@once_configured
def archive_partitions(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Adds new registries, classifiers and shards as partitions. It reads only the etalons that are new."""
    with Session(properties_path()) as session:
        if pause := current_pause(session):
            return dg.SensorResult(skip_reason=f"All operations are {pause}")
        found = discover(session.store, json.loads(context.cursor or "{}"), _READ_FOR_SECONDS)
    added = add_keys(context.instance, SHARDS, range(session.settings.shards))
    for kind, names in found.names.items():
        added += add_keys(context.instance, GRIDS[kind].scopes, sorted(names))
    return dg.SensorResult(
        skip_reason=f"Added {len(added)} partition keys.", cursor=json.dumps(found.read_to)
    )
