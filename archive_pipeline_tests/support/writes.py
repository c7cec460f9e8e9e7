"""The platform's writes."""

from contextlib import closing, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from uuid import UUID, uuid4

from psycopg import OperationalError, sql

from archive_pipeline.kinds import Kind


@dataclass(frozen=True)
class Etalon:
    kind: Kind
    id: UUID
    shard: int
    name: str
    origins: tuple[UUID, ...]


@dataclass(frozen=True)
class Revision:
    """A row to write. Dates are datetimes, or text such as "2020-12-31 23:59:59.999" (UTC) or "infinity"."""

    valid_from: datetime | str | None = None
    valid_to: datetime | str | None = None
    origin: int = 0
    """An index into the etalon's origins."""
    revision: int | None = None
    """By default the origin's next."""
    create_date: datetime | str | None = None
    """By default now."""
    status: str = "ACTIVE"
    approval: str = "APPROVED"
    created_by: str = "оператор\t\\\n"
    data_b: bytes | None = b"\x00payload\x00\xff"
    id: UUID | None = None


class Transaction:
    """One transaction on each node that it touches. As a context manager it commits at the end."""

    def __init__(self, platform, **settings):
        self._platform = platform
        self._options = " ".join(f"-c {name}={value}" for name, value in settings.items())
        self._connections = {}

    def __enter__(self):
        return self

    def __exit__(self, error_type, *_):
        try:
            if error_type is None:
                self.commit()
        finally:
            self.rollback()

    def commit(self, node=None):
        """Commit on one node, or on all, the last one touched first: a merge arrives before it leaves."""
        for number in list(reversed(self._connections)) if node is None else [node]:
            with self._connections.pop(number) as connection:
                connection.commit()

    def rollback(self):
        while self._connections:
            _, connection = self._connections.popitem()
            # Closing alone would return before the server has let go of the locks.
            with closing(connection), suppress(OperationalError):
                connection.rollback()

    def execute(self, kind, shard, query, parameters=None, **parts):
        """Run a query, in which {etalons}, {origins} and {vistory} are that shard's partitions."""
        number = self._platform.node_number(shard)
        if number not in self._connections:
            node = self._platform.nodes[number]
            self._connections[number] = node.connect(autocommit=False, options=self._options)
        composed = sql.SQL(query).format(**self._platform.tables(Kind(kind), shard), **parts)
        return self._connections[number].execute(composed, parameters)

    def add_etalon(self, revisions, *, kind=Kind.RECORD, shard=0, name=None, leaves=None):
        """A new etalon with these `Revision`s, or with that many plain ones.

        `leaves` is the record that owns a relation or a classification; by default one that doesn't exist.
        """
        kind = Kind(kind)
        revisions = [Revision()] * revisions if isinstance(revisions, int) else list(revisions)
        name = name or {Kind.RECORD: "person", Kind.RELATION: "works_for", Kind.CLASSIFIER: "okved"}[kind]
        origins = tuple(uuid4() for _ in range(1 + max((row.origin for row in revisions), default=0)))
        etalon = Etalon(kind, uuid4(), shard, name, origins)
        values = {"id": etalon.id, "name": name}
        if kind == Kind.RELATION:
            values |= {"etalon_id_from": leaves.id if leaves else uuid4(), "etalon_id_to": uuid4()}
        if kind == Kind.CLASSIFIER:
            values["etalon_id_record"] = leaves.id if leaves else uuid4()
        self._insert(etalon, "etalons", values)
        for origin in origins:
            values = {"id": origin, "etalon_id": etalon.id, "initial_owner": etalon.id}
            external = {"external_id": f"CRM-{origin}"} if kind == Kind.RECORD else {}
            self._insert(etalon, "origins", values | external)
        for revision in revisions:
            self.append(etalon, revision)
        return etalon

    def append(self, etalon, revision=None):
        """An edit. Returns its revision number."""
        values = dict(vars(revision or Revision()))
        origin = values["origin_id"] = etalon.origins[values.pop("origin")]
        values["id"] = values["id"] or uuid4()
        if values["revision"] is None:
            query = "SELECT coalesce(max(revision), 0) + 1 FROM {vistory} WHERE origin_id = %s"
            (values["revision"],) = self.execute(etalon.kind, etalon.shard, query, [origin]).fetchone()
        if values["create_date"] is None:
            del values["create_date"]
        if not self._platform.has_drafts:
            assert values.pop("approval") == "APPROVED", "Only the 2020 layout has drafts."
        self._insert(etalon, "vistory", values)
        return values["revision"]

    def approve(self, etalon):
        """Approve the etalon's drafts. Returns how many there were."""
        return self._decide(etalon, "APPROVED")

    def decline(self, etalon):
        return self._decide(etalon, "DECLINED")

    def lock(self, etalon, revision=None, origin=0):
        """Hold the row locks of one revision, or of all the etalon's. Returns how many."""
        query = """SELECT FROM {vistory} WHERE origin_id = ANY(%s) AND revision = coalesce(%s, revision)
                   FOR UPDATE"""
        origins = list(etalon.origins) if revision is None else [etalon.origins[origin]]
        return self.execute(etalon.kind, etalon.shard, query, [origins, revision]).rowcount

    def merge(self, etalon, *, into):
        """Move its origins and their revisions to the survivor, wherever that is. Returns the survivor."""
        here = (etalon.kind, etalon.shard)
        self.execute(*here, "UPDATE {etalons} SET status = 'MERGED' WHERE id = %s", [etalon.id])
        query = "UPDATE {origins} SET etalon_id = %s, update_date = now() WHERE etalon_id = %s RETURNING id"
        origins = [origin for (origin,) in self.execute(*here, query, [into.id, etalon.id])]
        if into.shard != etalon.shard:
            self._move(etalon, into.shard, "origins", "id", origins)
            self._move(etalon, into.shard, "vistory", "origin_id", origins)
        return replace(into, origins=tuple(dict.fromkeys([*into.origins, *etalon.origins, *origins])))

    def delete(self, etalon, at="now", by="steward"):
        """Mark it and its origins as deleted, which writes no revision."""
        for table, column in (("{etalons}", "id"), ("{origins}", "etalon_id")):
            query = f"UPDATE {table} SET status = 'INACTIVE', update_date = %s, updated_by = %s"
            self.execute(etalon.kind, etalon.shard, f"{query} WHERE {column} = %s", [at, by, etalon.id])

    def wipe(self, etalon):
        """Delete it, with the origins that it has now and their revisions."""
        here = (etalon.kind, etalon.shard)
        query = "DELETE FROM {origins} WHERE etalon_id = %s RETURNING id"
        origins = [origin for (origin,) in self.execute(*here, query, [etalon.id])]
        self.execute(*here, "DELETE FROM {vistory} WHERE origin_id = ANY(%s)", [origins])
        self.execute(*here, "DELETE FROM {etalons} WHERE id = %s", [etalon.id])

    def _decide(self, etalon, approval):
        query = """UPDATE {vistory} SET approval = %s WHERE approval = 'PENDING'
                   AND origin_id IN (SELECT id FROM {origins} WHERE etalon_id = %s)"""
        return self.execute(etalon.kind, etalon.shard, query, [approval, etalon.id]).rowcount

    def _insert(self, etalon, role, values):
        values = values | {"shard": etalon.shard}
        self.execute(
            etalon.kind,
            etalon.shard,
            "INSERT INTO {table} ({columns}) VALUES ({values})",
            values,
            table=self._platform.tables(etalon.kind, etalon.shard)[role],
            columns=sql.SQL(", ").join(map(sql.Identifier, values)),
            values=sql.SQL(", ").join(map(sql.Placeholder, values)),
        )

    def _move(self, etalon, shard, role, column, origins):
        (rows,) = self.execute(
            etalon.kind,
            etalon.shard,
            """WITH gone AS (DELETE FROM {table} WHERE {column} = ANY(%s) RETURNING *)
               SELECT jsonb_agg(to_jsonb(gone) || jsonb_build_object('shard', %s))::text FROM gone""",
            [origins, shard],
            table=self._platform.tables(etalon.kind, etalon.shard)[role],
            column=sql.Identifier(column),
        ).fetchone()
        query = "INSERT INTO {table} SELECT * FROM jsonb_populate_recordset(NULL::{table}, %s::jsonb)"
        self.execute(etalon.kind, shard, query, [rows], table=self._platform.tables(etalon.kind, shard)[role])
