"""What every page gets and returns. A view only reads, and knows nothing of HTTP or of who may see it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from uuid import UUID

from archive_pipeline.session.session import Session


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
