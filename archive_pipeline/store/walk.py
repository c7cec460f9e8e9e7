"""Walking a shard's etalons by `lsn`, and counting their revisions on the server."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.postgres import arrays
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.store.shard import LiveShard

LARGEST_ETALON = 1_000_000
_REVISIONS_PER_LOAD = 100_000
_SQL = statements_beside(__file__)


@dataclass(frozen=True)
class Span:
    """The etalons with `after` < lsn <= `last`."""

    after: int
    last: int


@dataclass(frozen=True)
class Etalons:
    """Parallel arrays. `name` indexes `names`."""

    id: NDArray[np.void]
    name: NDArray[np.int64]
    revisions: NDArray[np.int64]
    names: tuple[str, ...]

    def where(self, chosen: NDArray[np.bool_] | NDArray[np.intp]) -> "Etalons":
        return Etalons(self.id[chosen], self.name[chosen], self.revisions[chosen], self.names)


@dataclass(frozen=True)
class Census:
    # By name, the etalons and the revisions of the whole span.
    counts: dict[str, tuple[int, int]]
    # Only those with more revisions than are kept in any case.
    candidates: Etalons

    @property
    def oversized(self) -> list[tuple[UUID, int]]:
        etalons = self.candidates.where(self.candidates.revisions > LARGEST_ETALON)
        return [(UUID(bytes=bytes(id)), int(n)) for id, n in zip(etalons.id, etalons.revisions, strict=True)]

    def loads(self) -> Iterator[Etalons]:
        """The candidates that we take, in groups that bound the memory of a load."""
        etalons = self.candidates.where(self.candidates.revisions <= LARGEST_ETALON)
        group = (np.cumsum(etalons.revisions) - etalons.revisions) // _REVISIONS_PER_LOAD
        for number in np.unique(group):
            yield etalons.where(group == number)


def extent(transaction: Transaction, shard: LiveShard) -> tuple[Span, int] | None:
    """The span of all the shard's etalons and their table's size; None when it has none."""
    [(first, last, size)] = transaction.rows(shard.compose(_SQL["extent"]), shard.etalons.regclass)
    return None if first is None else (Span(first - 1, last), size)


def first_span(transaction: Transaction, shard: LiveShard, within: Span, etalons: int) -> Span:
    last = transaction.value(shard.compose(_SQL["span_end"]), within.after, within.last, etalons)
    return Span(within.after, within.last if last is None else last)


def census(
    transaction: Transaction, shard: LiveShard, span: Span, names: Sequence[str] | None, more_than: int
) -> Census:
    """Counts the span's etalons of those names (None for all), from the indexes alone."""
    rows = transaction.rows(
        shard.compose(_SQL["census"]), span.after, span.last, names and list(names), more_than, binary=True
    )
    ids = [arrays.unpack(row[3], arrays.UUID) for row in rows]
    revisions = [arrays.unpack(row[4], ">i8") for row in rows]
    candidates = Etalons(
        id=np.concatenate([np.empty(0, arrays.UUID), *ids]),
        name=np.repeat(np.arange(len(rows)), [len(of_name) for of_name in ids]),
        revisions=np.concatenate([np.empty(0, np.int64), *revisions]),
        names=tuple(row[0] for row in rows),
    )
    return Census({name: (etalons, total) for name, etalons, total, _, _ in rows}, candidates)
