"""Text that a page can show in the reader's language, while the terminal and JSON get it in English.

`russian.yaml` has the translation of each template. A test checks that it has them all, and no other.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import cache
from importlib.resources import files
from typing import Any, Self

import yaml

from archive_pipeline.settings.moments import spelled

LANGUAGES = ("en", "ru")

_RUSSIAN_DIGITS = str.maketrans({",": "\N{NO-BREAK SPACE}", ".": ","})


class Phrase(str):
    """English text that remembers its template, and the values that were put into it."""

    template: str
    values: dict[str, Any]

    def __new__(cls, template: str, /, **values: Any) -> Self:
        phrase = super().__new__(cls, template.format(**values) if values else template)
        phrase.template, phrase.values = template, values
        return phrase


class UtcTime(str):
    """A time in UTC, in PostgreSQL's text with no zone. A page can show it in another zone."""


def spelled_time(moment: datetime) -> Phrase:
    """Returns what `spelled` does, as a phrase, since Russian puts the day first."""
    date, _, clock = spelled(moment).partition(" ")
    year, month, day = date.split("-")
    return Phrase("{year}-{month}-{day} {clock}", year=year, month=month, day=day, clock=clock)


class _RussianNumber(int):
    def __format__(self, form: str) -> str:
        return super().__format__(form).translate(_RUSSIAN_DIGITS)


@cache
def russian() -> dict[str, str]:
    return dict(yaml.safe_load(files(__package__).joinpath("russian.yaml").read_bytes()))


@dataclass(frozen=True)
class Locale:
    """How a page writes phrases, figures and times."""

    language: str = "en"
    # None is the host's zone.
    zone: tzinfo | None = UTC

    def localized(self, value: Any) -> Any:
        """Translates a `Phrase` and converts a `UtcTime`. Any other value, such as users' text, stays."""
        if isinstance(value, UtcTime):
            return self._time(value)
        if not isinstance(value, Phrase):
            return value
        values = {name: self.localized(each) for name, each in value.values.items()}
        if self.language == "en":
            return Phrase(value.template, **values)
        numbers = {name: _RussianNumber(each) for name, each in values.items() if type(each) is int}
        return Phrase(russian().get(value.template, value.template), **values | numbers)

    def figure(self, text: str) -> str:
        """Converts a count or a size, such as 1,200 or 1.5 MB."""
        if self.language == "en":
            return text
        return re.sub(
            "[a-zA-Z]+", lambda unit: russian().get(unit[0], unit[0]), text.translate(_RUSSIAN_DIGITS)
        )

    def _time(self, text: str) -> str:
        # PostgreSQL also has infinite times, and years that Python does not have.
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text).replace(tzinfo=UTC).astimezone(self.zone)
            day = f"{moment:%d.%m.%Y}" if self.language == "ru" else moment.date()
            return f"{day} {moment:%H:%M:%S}"
        return str(text)
