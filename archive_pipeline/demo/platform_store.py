"""Where a generated store keeps its tables."""

from dataclasses import dataclass
from typing import Literal

from psycopg import sql

from archive_pipeline.demo.database import Database
from archive_pipeline.kinds import Kind

DATA_SCHEMA = "org_unidata_mdm_data"
CLASSIFIER_SCHEMA = "org_unidata_mdm_classifiers"


@dataclass(frozen=True)
class PlatformStore:
    nodes: tuple[Database, ...]
    shards: int = 32
    layout: Literal[2020, 2021] = 2021
    classifier_schema: str | None = CLASSIFIER_SCHEMA
    """None for a platform without the classifier module."""

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return tuple(Kind) if self.classifier_schema else (Kind.RECORD, Kind.RELATION)

    @property
    def has_drafts(self) -> bool:
        return self.layout == 2020

    def node_number(self, shard: int) -> int:
        return (shard + 1) % len(self.nodes)

    def node_of(self, shard: int) -> Database:
        return self.nodes[self.node_number(shard)]

    def shards_on(self, node: Database) -> list[int]:
        return [shard for shard in range(self.shards) if self.node_of(shard) == node]

    def schema(self, kind: Kind) -> str:
        if kind != Kind.CLASSIFIER:
            return DATA_SCHEMA
        if self.classifier_schema is None:
            raise ValueError("This store has no classifier module.")
        return self.classifier_schema

    def tables(self, kind: Kind, shard: int | None = None) -> dict[str, sql.Identifier]:
        """A kind's `etalons`, `origins` and `vistory`: a shard's partitions or, with none, their parents."""
        suffix = "" if shard is None else f"_p{shard}"
        names = {"etalons": kind.etalons, "origins": kind.origins, "vistory": kind.vistory}
        return {role: sql.Identifier(self.schema(kind), name + suffix) for role, name in names.items()}
