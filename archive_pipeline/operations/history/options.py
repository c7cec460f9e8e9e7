"""What `history` is asked: about which etalon, and on which dates."""

from typing import Annotated, Self
from uuid import UUID

from pydantic import Field, model_validator

from archive_pipeline.operations.history.answer import Question
from archive_pipeline.selection.naming import EtalonId, NamingOptions
from archive_pipeline.settings.fields import Moment
from archive_pipeline.settings.model import Flag, Mistake
from archive_pipeline.settings.parameters import Limits, RuleOptions


class HistoryOptions(NamingOptions, RuleOptions, Limits):
    """The options of `history`. Those of the rule serve only to explain why each live revision stays."""

    etalon: Annotated[EtalonId, Flag(metavar="[ETALON_ID]", is_argument=True)] = Field(
        default=None, description="The id of a record, relation or classification."
    )
    as_of: Moment = Field(
        default=None,
        description="Show what was valid on this date, such as 2026-03-01 or 01.03.2026 09:00 Europe/Moscow. "
        "A date with no time means the start of that day, in this host's time zone. Without it, what is "
        "valid now.",
    )
    known_at: Moment = Field(
        default=None,
        description="Show the data as it was at this moment: only revisions created until then count.",
    )

    @property
    def etalon_ids(self) -> tuple[UUID, ...]:
        return (self.etalon,) if self.etalon else ()

    @property
    def question(self) -> Question | None:
        return Question(self.as_of, self.known_at) if self.as_of or self.known_at else None

    @model_validator(mode="after")
    def _check_something_is_named(self) -> Self:
        if not self.names_something:
            raise Mistake("Give an etalon id or an external id.")
        return self
