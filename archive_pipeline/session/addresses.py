"""Keeps the archive read-only while one of its nodes is at an address that we have not accepted.

A copy of an archive's database has the ids and the history of its original. Only its address differs. Each
writing transaction on an archive node asks `write_obstacle` first, so no command can write to a copy by
mistake. `adopt` accepts a new address, which a failover or a move also needs.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from uuid import UUID

from archive_pipeline.advice import Advice
from archive_pipeline.archive.addresses import NodeAddresses, read_addresses, write_addresses
from archive_pipeline.archive.archive import Archive, ArchiveSchema, Marker
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.server import running_database_id
from archive_pipeline.session.identity import Identity, LastWrite

COPY_NEEDS_ITS_OWN = "A copy of the archive needs its own store and its own cold tier."


@dataclass(frozen=True)
class PlacedNode:
    """One schema on one node, with its accepted addresses."""

    schema: ArchiveSchema
    database: Database
    marker: Marker
    addresses: NodeAddresses

    @property
    def address(self) -> str:
        return self.database.node.address

    @property
    def may_be_a_copy(self) -> bool:
        return self.address not in self.addresses.own


@dataclass(frozen=True)
class AddressChange:
    """What `adopt` changes in the addresses of one node."""

    address: str
    accepted_before: list[str]
    forgotten: list[str]
    # Whether the address is proven to lead to the database that we last wrote to.
    is_same_database: bool

    @property
    def is_new(self) -> bool:
        return self.address not in self.accepted_before

    def __str__(self) -> str:
        before = ", ".join(self.accepted_before)
        if not self.is_new:
            line = f"The archive's node at {self.address} replaces any at another address"
        elif self.is_same_database:
            line = f"{self.address} is another address of the archive's database at {before}"
        else:
            line = f"The archive's node was at {before}, and is now at {self.address}"
        return line + (f". We no longer accept {', '.join(self.forgotten)}" if self.forgotten else "")


class AcceptedAddresses:
    """Checks and changes the accepted addresses. A check uses cached markers, so it costs no statement."""

    def __init__(self, archive: Archive, identity: Identity) -> None:
        self._archive, self._identity = archive, identity
        self._is_adopting = False

    def nodes(self) -> list[PlacedNode]:
        return [node for schema in self._archive.distinct_schemas for node in self._nodes_of(schema)]

    def problems(self) -> list[str]:
        """Returns each schema's `write_obstacle`, so that a command is refused before its first write."""
        return list(dict.fromkeys(filter(None, map(self.write_obstacle, self._archive.distinct_schemas))))

    def write_obstacle(self, schema: ArchiveSchema) -> str | None:
        """Returns why no node of the schema may be written to, if there is a reason."""
        if self._is_adopting:
            return None
        for node in self._nodes_of(schema):
            if node.address not in node.addresses.accepted:
                return (
                    f"{COPY_NEEDS_ITS_OWN} {node.database.node} may be such a copy: we know that node of the "
                    f"archive only at {', '.join(sorted(node.addresses.accepted))}. So the archive is "
                    "read-only here. If the node has moved or failed over, or if this is another address "
                    f"of it, {Advice.ADOPT_ARCHIVE}"
                )
        return None

    def record_addresses_in_use(self) -> None:
        """Stores the addresses of the nodes that have just been migrated.

        This must precede `Identity.advance`, which overwrites the record that the addresses come from.
        """
        for node in self.nodes():
            if node.marker.addresses is None:
                self._update(node, lambda recorded: recorded)

    def changes(self, *, take_over: bool) -> list[AddressChange]:
        """Returns what `accept` would change. The two schemas of a node give one entry."""
        changes = []
        for node in self.nodes():
            alias, before = self._last_address_if_same_database(node), node.addresses
            after = _with_address(node.address, alias, take_over, before)
            forgotten = sorted(before.accepted - after.accepted)
            change = AddressChange(node.address, sorted(before.accepted), forgotten, alias is not None)
            if after != before and change not in changes:
                changes.append(change)
        return changes

    def allow_writes(self) -> None:
        """Lifts the guard for `adopt`, which may have to migrate a node before it can record the address."""
        self._is_adopting = True

    def accept(self, *, take_over: bool) -> None:
        """Accepts the addresses in the settings. With `take_over`, each node forgets its other ones."""
        for node in self.nodes():
            alias = self._last_address_if_same_database(node)
            change = partial(_with_address, node.address, alias, take_over)
            if change(node.addresses) != node.addresses:
                self._update(node, change)

    def _nodes_of(self, schema: ArchiveSchema) -> Iterator[PlacedNode]:
        # A schema with no placement has at most a journal and no revision, so its address does not matter.
        for database, marker in schema.marked.items() if schema.can_move else ():
            if marker.placement:
                addresses = marker.addresses or self._in_use_before_migration(schema, database, marker)
                yield PlacedNode(schema, database, marker, addresses)

    def _in_use_before_migration(
        self, schema: ArchiveSchema, database: Database, marker: Marker
    ) -> NodeAddresses:
        """Returns the address at which an earlier release last wrote to the node, and any other in use."""
        assert marker.placement
        placed = zip(marker.placement.nodes, marker.placement.addresses, strict=True)
        found = {address for node_id, address in placed if node_id == marker.node_id}
        found |= {record.location.address for record in marker.parts.values() if record.is_here}
        if last := self._last_writes.get(marker.node_id):
            # A copy inherits the addresses at which the node got its parts, and a move leaves them behind.
            # So such an address counts only if the archive's own store uses it now.
            in_use = set() if schema.ownership_problems() else {database.node.address}
            found = (found & in_use) | {last.address}
        # If the node has no part and the store does not remember it, any address is safe.
        return NodeAddresses(frozenset(found or [database.node.address]))

    @cached_property
    def _last_writes(self) -> dict[UUID, LastWrite]:
        return self._identity.last_writes()

    def _last_address_if_same_database(self, node: PlacedNode) -> str | None:
        """Returns the address of our last write, if that write went to this very database."""
        last = self._last_writes.get(node.marker.node_id)
        with node.database.reading() as transaction:
            return last.address if last and last.database_id == running_database_id(transaction) else None

    def _update(self, node: PlacedNode, change: Callable[[NodeAddresses], NodeAddresses]) -> None:
        with node.database.writing(receives_rows=True) as transaction:
            recorded = read_addresses(transaction, node.schema.name, lock=True)
            write_addresses(transaction, node.schema.name, change(recorded or node.addresses))
            transaction.commit()
        self._archive.refresh()


def _with_address(address: str, alias: str | None, take_over: bool, before: NodeAddresses) -> NodeAddresses:
    """Returns a node's addresses with `address` accepted. `alias` is proven to lead to the same database."""
    if take_over:
        return NodeAddresses(frozenset({address}) | (before.accepted & {alias}))
    if address in before.accepted:
        return before
    if alias in before.own:
        return NodeAddresses(before.own | {address}, before.adopted)
    return NodeAddresses(before.own, before.adopted | {address})
