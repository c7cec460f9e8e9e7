"""A Java properties file, and the references in its values.

`PropertiesFile` reads the entries, and changes one without touching any other byte. `References` resolves
`#[name]` and `${NAME:default}` from the other properties and the environment.
"""

import os
import re
from codecs import BOM_UTF8
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import javaproperties
from javaproperties import KeyValue, PropertiesElement

from archive_pipeline.errors import Refusal

MAX_FILE_BYTES = 4 * 2**20

_NEWLINE = r"(?:\r\n|\r|\n)"
_GAP = rf"(?:[ \t\f]|\\{_NEWLINE})*"
# javaproperties keeps an entry's source but doesn't say where in it the value lies.
_ENTRY = re.compile(
    rf"(?P<key>{_GAP}(?:\\{_NEWLINE}[ \t\f]*|\\.|[^ \t\f\r\n=:\\])*)(?P<separator>{_GAP}[=:]?{_GAP})"
    rf"(?:\\.|.)*?(?P<end>{_GAP}{_NEWLINE}?)",
    re.DOTALL,
)

REFERENCE = re.compile(
    r"#\[(?P<secret>[^\[\]:@,]+)\]"
    r"|\$\{(?P<variable>[^{}:@,]+)(?::(?P<default>(?:[^{}]|\{[^{}]*\})*))?\}"
)


def read_bytes(path: Path) -> bytes:
    """The content of a configuration file."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise Refusal(f"Can't read {path}: {error.strerror}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise Refusal(f"{path} is over {MAX_FILE_BYTES // 2**20} MB, too large for a configuration file.")
    return content


@dataclass(frozen=True, repr=False)
class PropertiesFile:
    bom: bytes
    elements: tuple[PropertiesElement, ...]

    @classmethod
    def read(cls, path: Path) -> Self:
        content = read_bytes(path)
        # Bytes that aren't UTF-8 become lone surrogates, which encode back to the same bytes.
        text = content.decode("utf-8-sig", "surrogateescape")
        elements: list[PropertiesElement] = []
        try:
            elements.extend(javaproperties.parse(text))
        except javaproperties.InvalidUEscapeError:
            line = "".join(element.source for element in elements).count("\n") + 1
        else:
            return cls(BOM_UTF8 if content.startswith(BOM_UTF8) else b"", tuple(elements))
        # This is raised outside the handler, because the original exception may quote a piece of a password.
        raise Refusal(
            f"The property at line {line} of {path} has \\u without four hexadecimal digits after it. "
            "Write a backslash as \\\\."
        )

    @property
    def entries(self) -> list[tuple[str, str]]:
        """Every key and value, trimmed, in the file's order and with its repeats."""
        return [(one.key.strip(), one.value.strip()) for one in self.elements if isinstance(one, KeyValue)]

    def with_value(self, key: str, value: str) -> Self:
        """A copy in which the entry that counts, the key's last, has a value that needs no escapes."""
        for index, element in reversed(list(enumerate(self.elements))):
            if isinstance(element, KeyValue) and element.key.strip() == key:
                parts = _ENTRY.fullmatch(element.source)
                assert parts, "the pattern matches any text"
                source = f"{parts['key']}{parts['separator'] or '='}{value}{parts['end']}"
                changed = KeyValue(element.key, value, source)
                return replace(self, elements=(*self.elements[:index], changed, *self.elements[index + 1 :]))
        return self._with_new_entry(key, value)

    def to_bytes(self) -> bytes:
        return self.bom + self._text.encode("utf-8", "surrogateescape")

    @property
    def _text(self) -> str:
        return "".join(element.source for element in self.elements)

    def _with_new_entry(self, key: str, value: str) -> Self:
        text = self._text
        newline = next(reversed(re.findall(_NEWLINE, text)), "\n")
        line = f"{key}={value}{newline}"
        # The last line may lack its newline, or end in a backslash. Add newlines until ours parses alone.
        while (elements := tuple(javaproperties.parse(text + line)))[-1].source != line:
            text += newline
        return replace(self, elements=elements)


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
            # Sources already followed are skipped, so `db.password=#[db.password]` reads the environment.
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
