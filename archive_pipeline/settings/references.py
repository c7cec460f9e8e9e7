"""`#[name]`, `${NAME}` and `${NAME:default}` in the values of backend.properties."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from archive_pipeline.errors import Refusal

REFERENCE = re.compile(
    r"#\[(?P<secret>[^\[\]:@,]+)\]"
    r"|\$\{(?P<variable>[^{}:@,]+)(?::(?P<default>(?:[^{}]|\{[^{}]*\})*))?\}"
)


class Source(NamedTuple):
    name: str
    is_variable: bool


class Referent(NamedTuple):
    """What a reference stands for, and the references with which to read that text in turn."""

    text: str
    from_environment: bool
    references: "References"


@dataclass(frozen=True, repr=False)
class References:
    properties: Mapping[str, str]
    trail: tuple[Source, ...] = ()

    def resolve(self, text: str) -> str:
        """The text with its references replaced, and theirs too."""

        def value(reference: re.Match[str]) -> str:
            referent = self.follow(reference)
            return referent.references.resolve(referent.text)

        return _storable(REFERENCE.sub(value, text))

    def resolve_password(self, text: str) -> str:
        """Like `resolve`, but what a reference yields may hold any character, `${` included.

        Only a property that is nothing but a reference, as in `db.password=${DB_PASSWORD}`, leads further.
        """

        def value(reference: re.Match[str]) -> str:
            referent = self.follow(reference)
            if referent.from_environment or not REFERENCE.fullmatch(referent.text):
                return referent.text
            return referent.references.resolve_password(referent.text)

        return _storable(REFERENCE.sub(value, text))

    def follow(self, reference: re.Match[str]) -> Referent:
        """Takes one step: what the reference stands for, as it is written there."""
        name = _storable((reference["secret"] or reference["variable"]).strip())
        if reference["secret"]:
            label, variable = f"#[{name}]", re.sub(r"[.-]", "_", name).upper()
            sources = [Source(name, False), Source(name, True), Source(variable, True)]
        else:
            label, variable = f"${{{name}}}", name
            sources = [Source(name, True), Source(name, False)]
        for source in sources:
            text = os.getenv(source.name) if source.is_variable else self.properties.get(source.name)
            # A value never stands for itself, so `db.password=#[db.password]` reaches the environment.
            if text is not None and source not in self.trail:
                return Referent(text, source.is_variable, replace(self, trail=(*self.trail, source)))
        if reference["default"] is not None:
            return Referent(reference["default"], False, self)
        if any(source in self.trail for source in sources):
            circle = " -> ".join([*(source.name for source in self.trail), name])
            raise Refusal(f"Its references go in a circle: {circle}. Give one of them a value.")
        raise Refusal(
            f"{label} is not set. Define the property {name} or the environment variable {variable}."
        )


def _storable(text: str) -> str:
    if re.search("[\0\ud800-\udfff]", text):
        raise Refusal("It holds a NUL or bytes that aren't UTF-8. Save the file as UTF-8.")
    return text
