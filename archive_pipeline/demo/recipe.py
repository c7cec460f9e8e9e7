"""What a generated store is to hold."""

from dataclasses import dataclass

from archive_pipeline.kinds import Kind

# Each registry, with the relation type that leaves it.
_REGISTRIES = (
    ("person", "works_for"),
    ("org", "subsidiary_of"),
    ("product", "supplied_by"),
    ("contract", "signed_by"),
    ("address", "located_in"),
    ("bank-account", "held_by"),
)
_CLASSIFIERS = ("okved", "okpd2", "segment")


@dataclass(frozen=True)
class Recipe:
    """The same recipe gives the same rows. Shares are chances, from 0 to 1."""

    etalons: int = 1000
    """Of each kind."""
    revisions: int = 20
    """Per etalon, on average."""
    spread: float = 0.8
    """How far an etalon's revisions may be from the average, as a share of it. With 0 all have as many."""
    payload_bytes: int = 512
    kinds: tuple[Kind, ...] = tuple(Kind)
    """The other kinds' tables stay empty."""
    registries: int = 4
    classifiers: int = 2
    origins: int = 3
    """The most that an etalon has. Half have one."""
    multi_period: float = 0.3
    """Share of etalons."""
    backdated: float = 0.05
    """Share of etalons into which an import wrote revisions with an earlier `create_date`."""
    tombstones: float = 0.03
    """Share of revisions, as are `merged`, `drafts` and `declined`. The last two need the 2020 layout."""
    merged: float = 0.005
    drafts: float = 0.02
    declined: float = 0.03
    authors: tuple[str, ...] = ("admin", "crm-import", "erp-import", "оператор")
    seed: int = 1

    @property
    def registry_names(self) -> list[str]:
        return _names([registry for registry, _ in _REGISTRIES], self.registries)

    @property
    def relation_types(self) -> list[str]:
        """Each leaves the registry at the same place in `registry_names`."""
        return _names([relation_type for _, relation_type in _REGISTRIES], self.registries)

    @property
    def classifier_names(self) -> list[str]:
        return _names(list(_CLASSIFIERS), self.classifiers)

    def names(self, kind: Kind) -> list[str]:
        return {
            Kind.RECORD: self.registry_names,
            Kind.RELATION: self.relation_types,
            Kind.CLASSIFIER: self.classifier_names,
        }[kind]


def _names(stems: list[str], count: int) -> list[str]:
    numbered = (
        f"{stems[index % len(stems)]}_{index // len(stems) + 1}" for index in range(len(stems), count)
    )
    return [*stems[:count], *numbered]
