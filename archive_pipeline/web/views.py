"""What every page gets and returns. A view only reads, and knows nothing of HTTP or of who may see it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from uuid import UUID

from archive_pipeline.errors import Refusal
from archive_pipeline.reports.phrases import Phrase
from archive_pipeline.session.session import Session
from archive_pipeline.settings.moments import parse_moment
from archive_pipeline.settings.zones import NotAZone


@dataclass(frozen=True)
class Visit:
    session: Session
    # The fields of the form, or else those of the address. None is empty.
    values: Mapping[str, str]
    show_wiped: bool

    def given(self, *names: str) -> dict[str, str]:
        return {name: self.values[name] for name in names if name in self.values}


@dataclass(frozen=True)
class Page:
    template: str
    context: Mapping[str, object] = field(default_factory=dict)
    status: HTTPStatus = HTTPStatus.OK
    # The etalons of which it shows anything, for the log.
    shown: Sequence[UUID] = ()


@dataclass(frozen=True)
class Redirect:
    path: str
    shown: Sequence[UUID] = ()


View = Callable[[Visit], Page | Redirect]


def message(status: HTTPStatus, title: str, text: str = "") -> Page:
    return Page("message.html", {"title": title, "text": text}, status)


def date_mistake(text: str) -> Phrase:
    """Says why `parse_moment` refuses the text. The refusal's own words have no translation."""
    with suppress(Refusal):
        try:
            parse_moment(text)
        except NotAZone:
            return Phrase(
                "The end of “{text}” is not a time zone. Give one date and time, not a range, and a zone "
                "like MSK, UTC+3 or Europe/Moscow.",
                text=text[:80],
            )
    return Phrase(
        "“{text}” is not a date. Write it like 2026-03-01, 01.03.2026 or 01.03.2026 09:00.", text=text[:80]
    )
