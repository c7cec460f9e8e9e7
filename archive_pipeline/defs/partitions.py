"""The grid of scope by shard on which each kind's archiving is shown."""

from collections.abc import Iterable
from dataclasses import dataclass

from dagster import (
    AssetKey,
    DagsterInstance,
    DynamicPartitionsDefinition,
    MultiPartitionKey,
    MultiPartitionsDefinition,
)

from archive_pipeline.kinds import Kind

SHARDS = "archive_pipeline_shards"
REGISTRIES = "archive_pipeline_registries"
CLASSIFIERS = "archive_pipeline_classifiers"
# Dagster gives these a meaning inside a partition's key.
_RESERVED = ("|", ",", "[", "]", "...")


@dataclass(frozen=True)
class Grid:
    kind: Kind
    asset: str
    # What a scope of this kind is called, and the dynamic partitions that list them.
    dimension: str
    scopes: str

    @property
    def asset_key(self) -> AssetKey:
        return AssetKey(self.asset)

    def definition(self) -> MultiPartitionsDefinition:
        return MultiPartitionsDefinition(
            {
                self.dimension: DynamicPartitionsDefinition(name=self.scopes),
                "shard": DynamicPartitionsDefinition(name=SHARDS),
            }
        )

    def key(self, scope: str, shard: int) -> MultiPartitionKey:
        return MultiPartitionKey({self.dimension: scope, "shard": str(shard)})


GRIDS = {
    Kind.RECORD: Grid(Kind.RECORD, "record_archive", "registry", REGISTRIES),
    Kind.RELATION: Grid(Kind.RELATION, "relation_archive", "registry", REGISTRIES),
    Kind.CLASSIFIER: Grid(Kind.CLASSIFIER, "classification_archive", "classifier", CLASSIFIERS),
}


def has_partition(scope: str) -> bool:
    unfit = scope.startswith("unresolved:") or any(part in scope for part in _RESERVED)
    return bool(scope) and scope.isprintable() and not unfit


def add_keys(instance: DagsterInstance, partitions: str, keys: Iterable[object]) -> list[str]:
    """Returns the new ones. None is ever removed: a queued run's range of keys would shift to others."""
    known = set(instance.get_dynamic_partitions(partitions))
    new = [key for key in map(str, keys) if key not in known and has_partition(key)]
    if new:
        instance.add_dynamic_partitions(partitions, new)
    return new
