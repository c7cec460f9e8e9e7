"""Reads and writes the addresses at which an archive node may be written to. Its marker stores them."""

from dataclasses import dataclass

from psycopg import sql

from archive_pipeline.archive.queries import in_schema
from archive_pipeline.postgres.transaction import Transaction


@dataclass(frozen=True)
class NodeAddresses:
    """The accepted addresses of one node.

    A copy of the node inherits both sets, so `own` says nothing about a database at an `adopted` address.
    """

    # Where the node was created or took over, and the addresses that are proven to lead to that database.
    own: frozenset[str]
    # The addresses that `adopt` has accepted with no such proof.
    adopted: frozenset[str] = frozenset()

    @property
    def accepted(self) -> frozenset[str]:
        return self.own | self.adopted


def read_addresses(transaction: Transaction, schema: str, *, lock: bool = False) -> NodeAddresses | None:
    """Returns the node's addresses, or None if it has recorded none yet. Needs format version 6."""
    query = in_schema(schema, "addresses", lock=sql.SQL("FOR UPDATE" * lock))
    [(own, adopted)] = transaction.rows(query)
    return None if own is None else NodeAddresses(frozenset(own), frozenset(adopted))


def write_addresses(transaction: Transaction, schema: str, addresses: NodeAddresses) -> None:
    transaction.execute(in_schema(schema, "set_addresses"), sorted(addresses.own), sorted(addresses.adopted))
