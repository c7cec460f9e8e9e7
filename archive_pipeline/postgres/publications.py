"""Finds the writes of ours that a logical publication would make fail, or that would halt a subscriber.

A publisher can't see its subscribers' tables. Where a write depends on them, the DBA prepares the subscribers
and then says so in the publication's comment. Each refusal gives that statement. A publication can change
during an operation, so each transaction that writes checks again, and calls `fail_on_any`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from psycopg import sql

from archive_pipeline.postgres.catalog import Table, name_tables
from archive_pipeline.postgres.errors import DatabaseFailure
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction

_SQL = statements_beside(__file__)
_FIRST_VERSION_WITH_PUBLISHED_SCHEMAS = 150000
_SKIP_DUPLICATES = "subscribers skip rows that they have"
_HAVE_KEYS = "subscribers have a key on each table"
MANUAL = "docs/replication.md"

# The reasons why a table's deletes or updates can't be replicated. Each ends the sentence of a refusal.
_INDEX_IS_NOT_IDENTITY = (
    "there is no replica identity, so the server would reject them. Run this on every subscriber, and only "
    "then here:"
)
_NO_IDENTITY = "there is no replica identity, so the server would reject them. As the tables' owner, run:"
_WRONG_ROOT_IDENTITY = (
    "under the name of a parent whose replica identity is missing or is not within the partitions' "
    "(publish_via_partition_root). Subscribers would halt, or keep the rows. As the tables' owner, run:"
)
_FILTER_BEYOND_IDENTITY = (
    "its row filter has a column that is not in the replica identity, so the server would reject them. "
    "Remove that column from the filter or, as the tables' owner, run:"
)
_LIST_LACKS_IDENTITY = (
    "its column list does not cover the replica identity, so the server would reject them. Add the "
    "identity's columns to the list. With REPLICA IDENTITY FULL, remove the list."
)
_NO_EQUALITY = (
    "with REPLICA IDENTITY FULL, and a column such as json can't be compared. A subscriber with no key would "
    "halt. Give these tables a primary key or a replica identity index on each. Then say so here:"
)

Group = TypeVar("Group")


@dataclass(frozen=True)
class Publication:
    name: str
    comment: str

    def confirms(self, fact: str) -> bool:
        """Returns whether the DBA has stated the fact in the publication's comment."""
        return _as_tag(fact) in self.comment

    def how_to_confirm(self, *facts: str) -> str:
        """Returns the statement by which a DBA states the facts.

        It adds to the comment, so the DBA's own text stays, and several such statements can be run in turn.
        """
        addition = _SQL["add_to_comment"].format(name=self.name, facts=" ".join(map(_as_tag, facts)))
        body, quote = " ".join(addition.as_string().splitlines()), "$$"
        while quote in body:
            quote = f"${quote[1:-1]}_$"
        return f"  DO {quote}{body}{quote};"


@dataclass(frozen=True)
class Published:
    """How one publication replicates one table. The table is never a partitioned parent."""

    publication: Publication
    schema: str
    # The names of tables and indexes are quoted for SQL.
    table: str
    # With publish_via_partition_root, subscribers get its rows under an ancestor's name and identity.
    sent_as: str
    inserts: bool
    updates: bool
    deletes: bool
    identity_is_full: bool
    identity: list[str] | None
    sent_identity: list[str] | None
    # The publication's column list, or None if it sends all columns.
    listed_columns: list[str] | None
    filtered_columns: list[str]
    # An index that could be the table's replica identity.
    unique_index: str | None
    # Whether it has a column whose values can't be compared, such as json or xml.
    lacks_equality: bool


def published(transaction: Transaction, tables: Sequence[Table]) -> list[Published]:
    # This runs in every batch, and most databases publish nothing.
    if not transaction.value(_SQL["any_publication"]):
        return []
    query = _SQL["published"].format(
        schemas=_published_schemas(transaction),
        of_leaf=_SQL["identity_columns"].format(table=sql.Identifier("leaf")),
        of_sent=_SQL["identity_columns"].format(table=sql.Identifier("sent")),
    )
    rows = transaction.rows(query, [table.schema for table in tables], [table.name for table in tables])
    return [Published(Publication(name, comment), *rest) for name, comment, *rest in rows]


def publications_of(transaction: Transaction, tables: Sequence[Table]) -> list[Publication]:
    return list(dict.fromkeys(each.publication for each in published(transaction, tables)))


def publications_of_new_tables(transaction: Transaction, schema: str) -> list[Publication]:
    """Returns the publications that would include any table that is created in the schema."""
    query = _SQL["of_new_tables"].format(schemas=_published_schemas(transaction))
    return [Publication(*row) for row in transaction.rows(query, schema)]


def delete_problems(transaction: Transaction, tables: Sequence[Table]) -> list[str]:
    """Returns why deletes from the tables can't be replicated, assuming that subscribers have the tables."""
    return _identity_problems(transaction, [each for each in published(transaction, tables) if each.deletes])


def reinsert_problems(transaction: Transaction, tables: Sequence[Table]) -> list[str]:
    """Returns why subscribers would halt if we inserted rows that we had deleted from the tables."""
    return _duplicate_problems(transaction, published(transaction, tables))


def own_table_problems(transaction: Transaction, tables: Sequence[Table], how_to_copy: str = "") -> list[str]:
    """Returns why any write to our own tables would fail or halt a subscriber. It skips absent tables."""
    found = published(transaction, tables)
    problems = []
    for publication, schema in dict.fromkeys((each.publication, each.schema) for each in found):
        problems += missing_table_problems(transaction, publication, schema, how_to_copy)
    problems += _identity_problems(transaction, [each for each in found if each.updates or each.deletes])
    return problems + _duplicate_problems(transaction, found)


def missing_table_problems(
    transaction: Transaction, publication: Publication, schema: str, how_to_copy: str = ""
) -> list[str]:
    """Returns a problem unless the DBA has confirmed that the subscribers have our tables in the schema."""
    if publication.confirms(fact := f"subscribers have our tables in {schema}"):
        return []
    how_to_copy = how_to_copy or "see that every subscriber has them, as from pg_dump --schema-only."
    return [
        f"{_named(transaction, publication)} includes our tables in {schema}, and a subscriber that is "
        f"missing one halts at our first write. Exclude that schema from the publication (see {MANUAL}), or "
        f"{how_to_copy}\nThen say so here, as the publication's owner:\n{publication.how_to_confirm(fact)}"
    ]


def new_table_problems(transaction: Transaction, schema: str) -> list[str]:
    return [
        f"{_named(transaction, publication)} would include the tables that we have to create in {schema}. "
        "Its subscribers do not have them, and would halt. Replace it with a publication that excludes "
        f"that schema (see {MANUAL}), or keep the archive in another database."
        for publication in publications_of_new_tables(transaction, schema)
    ]


def new_partition_problems(transaction: Transaction, parent: Table, partitions: Sequence[Table]) -> list[str]:
    """Returns a problem for each publication of the parent whose subscribers may lack the new partitions.

    `new_table_problems` covers the publications of a whole schema or database.
    """
    problems = []
    for row in transaction.rows(_SQL["of_new_partitions"], parent.schema, parent.name):
        publication, facts = Publication(*row), {each: f"subscribers have {each}" for each in partitions}
        if new := {each: fact for each, fact in facts.items() if not publication.confirms(fact)}:
            problems.append(
                f"{_named(transaction, publication)} would include {', '.join(map(str, new))}, which we "
                "have to create. A subscriber that is missing one would halt. Create them on each (see "
                f"{MANUAL}). Then say so here, as the publication's "
                f"owner:\n{publication.how_to_confirm(*new.values())}"
            )
    return problems


def drop_problems(transaction: Transaction, tables: Sequence[Table]) -> list[str]:
    """Returns a problem for each publication whose subscribers would keep the revisions of a dropped table.

    Replication does not carry a drop, and no erasure would reach those copies.
    """
    problems = []
    for publication, group in _grouped(published(transaction, tables), lambda each: each.publication).items():
        facts = {each.table: f"subscribers will forget {each.table}" for each in group}
        if new := {each: fact for each, fact in facts.items() if not publication.confirms(fact)}:
            problems.append(
                f"{_named(transaction, publication)} has tables that we have to drop. Its subscribers would "
                f"keep the revisions of {', '.join(new)}, where we cannot erase them. Delete them on each "
                "after the move. Say here that you will, as the publication's owner:\n"
                + publication.how_to_confirm(*new.values())
            )
    return problems


def alteration_problems(
    transaction: Transaction, tables: Sequence[Table], changes: Sequence[str]
) -> list[str]:
    """Returns a problem for each publication whose subscribers may not have made the same changes.

    `changes` describe what we are about to do to the tables' columns, which replication does not carry.
    """
    problems = []
    for publication in publications_of(transaction, tables) if changes else ():
        facts = {change: f"subscribers follow: {change}" for change in changes}
        if new := {change: fact for change, fact in facts.items() if not publication.confirms(fact)}:
            problems.append(
                f"{_named(transaction, publication)} has a table that we have to alter: {'; '.join(new)}. "
                "Its subscribers would halt. When they have caught up, make the same change on each. Then "
                f"say so here, as the publication's owner:\n{publication.how_to_confirm(*new.values())}"
            )
    return problems


def fail_on_any(problems: Sequence[str]) -> None:
    """Fails a writing transaction on the first problem."""
    if problems:
        raise DatabaseFailure(f"{problems[0]}\nThe write was rolled back, so no subscriber got it.")


def _identity_problems(transaction: Transaction, found: Iterable[Published]) -> list[str]:
    problems = []
    by_fault = _grouped(found, lambda each: (each.publication, _identity_fault(each)))
    for (publication, fault), group in by_fault.items():
        if fault:
            statements = dict.fromkeys(line for each in group for line in _mending_statements(each, fault))
            changed = "deletes" if group[0].deletes else "updates"
            tables = name_tables([each.table for each in group])
            summary = f"{_named(transaction, publication)} replicates {changed} of {tables}, but {fault}"
            problems.append("\n  ".join([summary, *statements]))
    return problems


def _identity_fault(each: Published) -> str | None:
    identity = set(each.identity or ())
    # The server checks only the partition's identity, and tells subscribers only the parent's.
    if each.sent_as != each.table and not (each.sent_identity and identity.issuperset(each.sent_identity)):
        return _WRONG_ROOT_IDENTITY
    if not identity.issuperset(each.filtered_columns):
        return _FILTER_BEYOND_IDENTITY
    if not identity:
        return _INDEX_IS_NOT_IDENTITY if each.unique_index else _NO_IDENTITY
    if each.listed_columns and (each.identity_is_full or not identity.issubset(each.listed_columns)):
        return _LIST_LACKS_IDENTITY
    if each.identity_is_full and each.lacks_equality and not each.publication.confirms(_HAVE_KEYS):
        return _NO_EQUALITY
    return None


def _mending_statements(each: Published, fault: str) -> list[str]:
    if fault == _NO_EQUALITY:
        return [each.publication.how_to_confirm(_HAVE_KEYS).strip()]
    if fault == _INDEX_IS_NOT_IDENTITY:
        return [f"ALTER TABLE {each.table} REPLICA IDENTITY USING INDEX {each.unique_index};"]
    if fault == _LIST_LACKS_IDENTITY:
        return []
    tables = [each.table] if each.sent_identity else [each.sent_as, each.table]
    return [f"ALTER TABLE {table} REPLICA IDENTITY FULL;" for table in tables]


def _duplicate_problems(transaction: Transaction, found: Iterable[Published]) -> list[str]:
    """Returns a problem for each publication of inserts without deletes: a reinsert would be a duplicate."""
    keeping = (each for each in found if each.inserts and not each.deletes)
    return [
        f"{_named(transaction, publication)} replicates inserts into "
        f"{name_tables([each.table for each in group])}, but no deletes. Its subscribers still have the "
        "rows that we deleted, and would halt when we insert one again. Publishing deletes from now on does "
        f"not change that. Give each subscriber a trigger that skips such rows (see {MANUAL}). Then say so "
        "here, as the publication's owner:\n" + publication.how_to_confirm(_SKIP_DUPLICATES)
        for publication, group in _grouped(keeping, lambda each: each.publication).items()
        if not publication.confirms(_SKIP_DUPLICATES)
    ]


def _grouped(found: Iterable[Published], key: Callable[[Published], Group]) -> dict[Group, list[Published]]:
    groups = defaultdict(list)
    for each in found:
        groups[key(each)].append(each)
    return groups


def _published_schemas(transaction: Transaction) -> sql.SQL:
    exist = transaction.connection.info.server_version >= _FIRST_VERSION_WITH_PUBLISHED_SCHEMAS
    return _SQL["published_schemas" if exist else "no_published_schemas"]


def _named(transaction: Transaction, publication: Publication) -> str:
    return f"The publication {publication.name} on {transaction.node}"


def _as_tag(fact: str) -> str:
    return f"[archive-pipeline: {fact}]"
