"""The one row that says an archive schema is ours, and whose store it serves."""

from dataclasses import dataclass
from uuid import UUID

from psycopg import sql

from archive_pipeline.archive.migration import FORMAT_VERSION, apply_migrations, migrate, tables_in
from archive_pipeline.errors import NOTHING_CHANGED, Refusal
from archive_pipeline.postgres.locks import lock_definitions
from archive_pipeline.postgres.schemas import create_schema
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.settings.keys import Key

_SQL = statements_beside(__file__)


@dataclass(frozen=True)
class Placement:
    nodes: list[UUID]
    addresses: list[str]
    node_of_shard: list[int]


@dataclass(frozen=True)
class Marker:
    version: int
    shards: int
    store_addresses: list[str]
    node_id: UUID
    placement: Placement | None


def read_marker(transaction: Transaction, schema: str) -> Marker | None:
    """None while the schema is absent or empty."""
    tables = tables_in(transaction, schema)
    if not tables:
        return None
    name = sql.Identifier(schema)
    version = transaction.value(_SQL["version"].format(schema=name)) if "archive_marker" in tables else None
    if version is None:
        raise Refusal(
            f"The schema {schema} on {transaction.node} has tables that are not ours, such as {min(tables)}. "
            "The platform's own job uses the same name.\n"
            f"{NOTHING_CHANGED} Choose other schemas with {Key.DATA_SCHEMA} and {Key.CLASSIFIERS_SCHEMA}."
        )
    if version > FORMAT_VERSION:
        raise Refusal(
            f"The archive {schema} on {transaction.node} has format version {version}, and this release "
            f"reads up to version {FORMAT_VERSION}.\n{NOTHING_CHANGED} Upgrade archive-pipeline."
        )
    [(shards, addresses, node_id, *placed)] = transaction.rows(_SQL["read"].format(schema=name))
    return Marker(version, shards, addresses, node_id, Placement(*placed) if placed[0] else None)


def create_marker(transaction: Transaction, schema: str, shards: int, store_addresses: list[str]) -> None:
    lock_definitions(transaction)
    if read_marker(transaction, schema) is None:
        create_schema(transaction, schema)
        apply_migrations(transaction, schema, "schema")
        query = _SQL["create"].format(schema=sql.Identifier(schema))
        transaction.execute(query, FORMAT_VERSION, shards, store_addresses)


def bring_up_to_date(transaction: Transaction, schema: str) -> None:
    lock_definitions(transaction)
    if (marker := read_marker(transaction, schema)) and marker.version < FORMAT_VERSION:
        migrate(transaction, schema, marker.version)


def record_placement(transaction: Transaction, schema: str, placement: Placement) -> None:
    query = _SQL["place"].format(schema=sql.Identifier(schema))
    transaction.execute(query, placement.nodes, placement.addresses, placement.node_of_shard)
