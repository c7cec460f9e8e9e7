"""Remembers each node's standbys that have no slot.

A primary knows nothing of such a standby while it is down, and a failover to it could lose rows. So no
command relies on a node that lacks a standby which we remember.

The rosters are one line in the comment on our schema, on live node 0. A live node is known by its number, and
an archive node by its id, so a roster follows its node through a failover and to a new address.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from pydantic import TypeAdapter, ValidationError

from archive_pipeline.archive.archive import Archive
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.server import Replication
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store import schema_comment
from archive_pipeline.store.store import Store

_PREFIX = "archive-pipeline keeps the standbys that have no slot here. Do not edit: "


@dataclass(frozen=True)
class Roster:
    """The standbys of one node."""

    timeline: str = ""
    # How many standbys with no slot had each application_name.
    slotless: dict[str, int] = field(default_factory=dict)
    # The slots of the other standbys.
    slots: list[str] = field(default_factory=list)

    def missing(self, now: Replication, ignored: Collection[str]) -> Counter[str]:
        """Returns how many standbys of each name the node lacks now, apart from the ignored ones."""
        connected = Counter(each.name for each in now.standbys if each.name is not None and each.slot is None)
        lacking = self._expected(now, ignored) - connected
        return Counter({name: count for name, count in lacking.items() if name not in ignored})

    def extended(self, now: Replication, ignored: Collection[str]) -> "Roster":
        """Returns this roster with the standbys that are new. The missing ones stay in it."""
        # Without pg_monitor we can't see who replays, so we count all but the well-known backup programs.
        connected = Counter(
            each.name
            for each in now.standbys
            if each.name is not None and each.slot is None and (each.replays or each.flushed is None)
        )
        if not (slotless := self._expected(now, ignored) | connected):
            return Roster()
        return Roster(now.timeline, dict(slotless), sorted(each.slot for each in now.standbys if each.slot))

    def _expected(self, now: Replication, ignored: Collection[str]) -> Counter[str]:
        """Returns how many standbys with no slot the node should have now, by name."""
        candidates = [
            name for name in (*Counter(self.slotless).elements(), *self.slots) if name not in ignored
        ]
        if now.timeline != self.timeline and len(candidates) == 1:
            # The node has failed over to its only standby. Among several we can't tell which was promoted.
            return Counter()
        # A standby of the same name that has a slot replaces none: most standbys keep the default name.
        return Counter(self.slotless)


_RECORD = TypeAdapter(dict[str, Roster])


class Rosters:
    """Reads and writes the stored rosters. With no archive nothing relies on a standby, so none is kept."""

    def __init__(self, store: Store, archive: Archive) -> None:
        self._store, self._archive = store, archive
        self.are_kept = archive.data.can_move
        self._by_address: dict[str, Roster] = {}
        # A message, if the stored line can't be parsed.
        self.damage: str | None = None

    @property
    def nodes(self) -> list[Database]:
        """The live nodes and the archive's, with one `Database` for each address."""
        of_archive = [each for schema in self._archive.schemas for each in schema.databases]
        return list({each.node.address: each for each in (*of_archive, *self._store.databases)}.values())

    def of(self, address: str) -> Roster:
        return self._by_address.get(address, Roster())

    def read(self) -> None:
        """Reads the stored rosters. No transaction may be open, as a pool may have only one connection."""
        if self.are_kept:
            with self._store.home.reading() as home:
                record = self._parse(home)
            self._keep(record, self._keys() if record else {})

    def change(
        self, changes: Mapping[str, Callable[[Roster], Roster]], *, from_scratch: bool = False
    ) -> None:
        """Applies a function to the stored roster of each address. `from_scratch` first drops them all."""
        keys = self._keys()
        with self._store.home.writing(stoppable=False) as home:
            schema_comment.lock_comment(home)
            record = {} if from_scratch else self._parse(home)
            if self.damage and not from_scratch:
                return
            for address in changes.keys() & keys.keys():
                record[keys[address]] = changes[address](record.get(keys[address], Roster()))
            record = {key: roster for key, roster in record.items() if roster.slotless}
            schema_comment.write_line(home, _PREFIX, _RECORD.dump_json(record).decode() if record else None)
            home.commit()
        self.damage = None
        self._keep(record, keys)

    def _parse(self, home: Transaction) -> dict[str, Roster]:
        self.damage = None
        try:
            return _RECORD.validate_json(
                schema_comment.line_of(schema_comment.read_comment(home), _PREFIX) or "{}"
            )
        except ValidationError:
            self.damage = (
                f"The comment on the schema {schema_comment.SCHEMA} on {home.node} was edited, and no longer "
                "says which standbys the nodes had"
            )
            return {}

    def _keep(self, record: Mapping[str, Roster], keys: Mapping[str, str]) -> None:
        self._by_address = {address: record[key] for address, key in keys.items() if key in record}

    def _keys(self) -> dict[str, str]:
        """Returns each address's key in the stored line. An archive node has none before its first write."""
        keys = {each.node.address: f"live {each.node.number}" for each in self._store.databases}
        for schema in self._archive.schemas:
            for database, marker in schema.marked.items():
                keys.setdefault(database.node.address, f"archive {marker.node_id}")
        return keys
