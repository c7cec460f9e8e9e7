"""Digests every answer that the platform's reads can give, to compare a store before and after."""

from dataclasses import dataclass
from uuid import UUID

from archive_pipeline.demo.platform_store import PlatformStore
from archive_pipeline.demo.reads import read_parts
from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.statements import statements_beside

_SQL = statements_beside(__file__)


@dataclass(frozen=True)
class Answers:
    """One etalon's: how many there are, and a digest of them all."""

    count: int
    digest: str


@dataclass(frozen=True)
class Fingerprint:
    """Two are equal when no read differs, on any date, for any user.

    An as-of or timeline answer is taken at each date where it changes. Those dates don't depend on which
    obsolete revisions are still there, so fingerprints can be taken apart and compared later. Where the
    platform's sweep would go wrong, the revisions that it is given count as one more answer.
    """

    etalons: dict[tuple[Kind, UUID], Answers]

    @property
    def reads(self) -> int:
        return sum(answers.count for answers in self.etalons.values())

    def changed(self, other: "Fingerprint") -> list[tuple[Kind, UUID]]:
        """The etalons that read differently in the other, or that only one has."""
        return sorted({etalon for etalon, _ in self.etalons.items() ^ other.etalons.items()})

    def __repr__(self) -> str:
        return f"<{self.reads} reads of {len(self.etalons)} etalons>"


def fingerprint(store: PlatformStore) -> Fingerprint:
    etalons: dict[tuple[Kind, UUID], Answers] = {}
    for node in store.nodes:
        with node.connect() as connection:
            connection.execute("SET jit = off; SET timezone = 'UTC'; SET datestyle = 'ISO'")
            for kind in store.kinds:
                for shard in store.shards_on(node):
                    parts = read_parts(store, kind, shard) | {"is_tangled": _SQL["is_tangled"]}
                    rows = connection.execute(_SQL["fingerprint"].format(**parts))
                    etalons |= {(kind, etalon): Answers(count, digest) for etalon, count, digest in rows}
    return Fingerprint(etalons)
