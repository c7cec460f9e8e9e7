"""The options by which users name etalons: by their ids, or by a record's external id."""

import re
from typing import Annotated, Any, Self
from uuid import UUID

from pydantic import Field, model_validator

from archive_pipeline.errors import Refusal
from archive_pipeline.selection.external_ids import NamedEtalons, find_record
from archive_pipeline.selection.scopes import ArchiveScopeOptions
from archive_pipeline.session.session import Session
from archive_pipeline.settings.fields import as_list
from archive_pipeline.settings.model import Flag, Mistake, Options, Selector, parsed_by
from archive_pipeline.store.external_keys import SEPARATOR, ExternalKey

# A list that was copied from a file or a query may also have a byte order mark and quotes.
_LISTED_ID = re.compile(r"""[^\s,;"'\ufeff]+""")


def _uuids(item: object) -> list[UUID]:
    """Reads an id, or several with commas, semicolons or whitespace between. An item with none is refused."""
    ids = []
    for text in _LISTED_ID.findall(str(item)) or [str(item)]:
        try:
            ids.append(UUID(text))
        except ValueError:
            raise Refusal(
                f"{text[:80]!r} is not an etalon id, which looks like 123e4567-e89b-12d3-a456-426614174000."
            ) from None
    return ids


def _etalon_id(value: object) -> UUID:
    first, *others = set(_uuids(value))
    if others:
        raise Refusal(f"give one etalon id, not {len(others) + 1:,}.")
    return first


def _etalon_ids(value: object) -> tuple[UUID, ...]:
    if not value:
        raise Refusal("it is empty. List some ids, or omit it.")
    return tuple(dict.fromkeys(id for item in as_list(value) for id in _uuids(item)))


def _key_part(value: object) -> str:
    """Takes the text exactly as it was typed, with any spaces and commas."""
    if not isinstance(value, str):
        # YAML reads 007 as 7, 010 as 8 and 1_000 as 1000, so a number does not tell what was typed.
        raise Refusal('give one value, in quotes, such as "007". Without them YAML may change it.')
    if not value.strip():
        raise Refusal("it is empty. Give a value, or remove it.")
    if any(character in (SEPARATOR, "\0") or "\ud800" <= character <= "\udfff" for character in value):
        raise Refusal(f"{value[:80]!r} has a character that no key can have.")
    return value


EtalonId = Annotated[UUID | None, parsed_by(_etalon_id)]
EtalonIds = Annotated[tuple[UUID, ...] | None, parsed_by(_etalon_ids), Selector()]
_KeyPart = Annotated[str | None, parsed_by(_key_part), Selector(takes_a_list=False)]


class NamingOptions(Options):
    """The options that name a record by its external id. A subclass adds the field for etalon ids.

    An external id may be personal data, so these fields never reach the journal.
    """

    external_id: Annotated[_KeyPart, Flag(metavar="ID")] = Field(
        default=None,
        exclude=True,
        description="A record's id in its source system, such as CRM-21. In YAML, quote one that looks like "
        "a number.",
    )
    source_system: Annotated[_KeyPart, Flag(metavar="NAME")] = Field(
        default=None,
        exclude=True,
        description="The source system of the external id. Required only if several records match.",
    )
    registry: Annotated[_KeyPart, Flag(metavar="NAME")] = Field(
        default=None,
        exclude=True,
        description="The registry of the external id. Required only if several records match.",
    )

    @property
    def etalon_ids(self) -> tuple[UUID, ...]:
        """The etalons that are named by their own ids."""
        return ()

    @property
    def names_something(self) -> bool:
        return bool(self.etalon_ids or self.external_id)

    def find_etalons(self, session: Session, *, despite_outage: bool = False) -> NamedEtalons:
        """Returns the named etalons. After a merge, an external id leads to the survivor first."""
        if self.external_id is None:
            return NamedEtalons(self.etalon_ids, [])
        key = ExternalKey(self.external_id, self.registry, self.source_system)
        return find_record(session, key, despite_outage)

    @model_validator(mode="after")
    def _check_the_naming(self) -> Self:
        narrowing = [name.replace("_", " ") for name in ("registry", "source_system") if getattr(self, name)]
        if narrowing and self.external_id is None:
            raise Mistake(
                f"The {' and the '.join(narrowing)} can only narrow a search by external id, and no external "
                "id is given."
            )
        if self.etalon_ids and self.external_id:
            raise Mistake("Give etalon ids or an external id, not both.")
        return self


class EtalonsOptions(NamingOptions):
    """Several etalons by their ids, or one record by its external id."""

    etalons: Annotated[EtalonIds, Flag(metavar="ETALON_ID", is_argument=True)] = Field(
        default=None, description="The ids of records, relations or classifications."
    )

    @property
    def etalon_ids(self) -> tuple[UUID, ...]:
        return self.etalons or ()


class SelectingOptions(EtalonsOptions, ArchiveScopeOptions):
    """Etalons by their ids, by an external id, or by their scopes. Each selector narrows the others."""

    @model_validator(mode="before")
    @classmethod
    def _check_registry_has_external_id(cls, values: dict[str, Any]) -> dict[str, Any]:
        if "registry" in values and "external_id" not in values:
            raise Mistake(
                "registry: it only narrows an external id. To select whole registries, use registries."
            )
        return values
