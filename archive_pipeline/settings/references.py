"""`#[name]`, `${NAME}` and `${NAME:default}` in the values of backend.properties."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from archive_pipeline.errors import Refusal

REFERENCE = re.compile(
    r"#\[(?P<secret>[^\[\]:@,]+)\]"
    r"|\$\{(?P<variable>[^{}:@,]+)(?::(?P<default>(?:[^{}]|\{[^{}]*\})*))?\}"
)
MAX_DEPTH = 8


class Referent(NamedTuple):
    """What a reference stands for, and the references with which to read that text in turn."""

    text: str
    from_environment: bool
    references: "References"


@dataclass(frozen=True, repr=False)
class References:
    properties: Mapping[str, str]
    trail: tuple[str, ...] = ()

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
        if reference["secret"]:
            name = _storable(reference["secret"].strip())
            label = f"#[{name}]"
            variables = [name, re.sub(r"[.-]", "_", name).upper()]
            candidates = [(self.properties.get(name), False), *((os.getenv(v), True) for v in variables)]
        else:
            name = _storable(reference["variable"].strip())
            label = f"${{{name}}}"
            variables = [name]
            candidates = [(os.getenv(name), True), (self.properties.get(name), False)]
            candidates.append((reference["default"], False))
        for text, from_environment in candidates:
            if text is not None:
                return Referent(text, from_environment, self._inside(label))
        raise Refusal(
            f"{label} is not set. Define the property {name} or the environment variable {variables[-1]}."
        )

    def _inside(self, label: str) -> Self:
        if label in self.trail or len(self.trail) == MAX_DEPTH:
            raise Refusal(f"The references never reach a value: {' -> '.join((*self.trail, label))}.")
        return replace(self, trail=(*self.trail, label))


def _storable(text: str) -> str:
    if re.search("[\0\ud800-\udfff]", text):
        raise Refusal("It holds a NUL or bytes that aren't UTF-8. Save the file as UTF-8.")
    return text
