"""Reads and edits a Java properties file, and resolves the references in its values.

`PropertiesFile` reads the entries, and changes one without touching any other byte. `References` resolves
`#[name]` and `${NAME:default}` from the other properties and the environment.
"""

import os
import re
from codecs import BOM_UTF8
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import javaproperties
from javaproperties import KeyValue, PropertiesElement

from archive_pipeline.errors import Refusal

MAX_FILE_BYTES = 4 * 2**20
# These three limit the references of one value. Thirty lines that each double the next would never finish.
MAX_CHAIN = 50
MAX_REFERENCES = 10_000
MAX_REFERRED_CHARACTERS = 1_000_000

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
    """Returns the content of a configuration file, and refuses one that is unreadable or too large."""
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
        """Returns a copy with the key's last entry changed, or a new one. `value` must need no escapes."""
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


class ReferenceSource(NamedTuple):
    """A property or an environment variable in which a reference is looked up."""

    name: str
    is_variable: bool


class Referent(NamedTuple):
    """The text that a reference stands for, and the `References` that resolve any references in it."""

    text: str
    from_environment: bool
    references: "References"


@dataclass
class _Expansion:
    """Counts the references that one value has led to, and refuses too many."""

    references: int = 0
    characters: int = 0

    def add(self, text: str) -> str:
        self.references += 1
        self.characters += len(text)
        if self.references > MAX_REFERENCES or self.characters > MAX_REFERRED_CHARACTERS:
            raise Refusal(
                f"Its references multiply past the limit of {MAX_REFERENCES:,} references or "
                f"{MAX_REFERRED_CHARACTERS:,} characters. Write the value with fewer of them."
            )
        return text


@dataclass(frozen=True, repr=False)
class References:
    """Resolves references. Use a new one for each value, as it counts what it has followed."""

    properties: Mapping[str, str]
    trail: tuple[ReferenceSource, ...] = ()
    expansion: _Expansion = field(default_factory=_Expansion)

    def resolve(self, text: str) -> str:
        """Returns the text with its references replaced, and theirs too."""

        def value(reference: re.Match[str]) -> str:
            referent = self.follow(reference)
            return referent.references.resolve(referent.text)

        return _storable(REFERENCE.sub(value, text))

    def resolve_password(self, text: str) -> str:
        """Resolves a password's references. What they yield may contain any character, `${` included.

        A reference leads further only to a property that is nothing but a reference, as in
        `db.password=${DB_PASSWORD}`.
        """

        def value(reference: re.Match[str]) -> str:
            referent = self.follow(reference)
            if referent.from_environment or not REFERENCE.fullmatch(referent.text):
                return referent.text
            return referent.references.resolve_password(referent.text)

        if REFERENCE.fullmatch(text) or not REFERENCE.search(text):
            return _storable(REFERENCE.sub(value, text))
        # What looks like a reference may be a piece of the password, which the refusal would quote.
        with suppress(Refusal):
            return _storable(REFERENCE.sub(value, text))
        raise Refusal(
            "A part of the password looks like a reference, and can't be resolved. Define it, or give the "
            "whole password as a reference such as #[db.password]."
        )

    def follow(self, reference: re.Match[str]) -> Referent:
        """Returns the text that one reference stands for, without resolving any references in that text."""
        name = _storable((reference["secret"] or reference["variable"]).strip())
        if len(self.trail) >= MAX_CHAIN:
            raise Refusal(
                f"Its references form a chain longer than the limit of {MAX_CHAIN}, from "
                f"{self.trail[0].name} on. Refer to the value more directly."
            )
        variable = re.sub(r"[.-]", "_", name).upper()
        as_property, as_variable = ReferenceSource(name, False), ReferenceSource(name, True)
        if reference["secret"]:
            label = f"#[{name}]"
            sources = [as_property, as_variable, ReferenceSource(variable, True)]
        else:
            label = f"${{{name}}}"
            # The property comes before the other spellings, or `${user}` would find the shell's USER.
            spellings = [ReferenceSource(each, True) for each in _spring_spellings(name)]
            sources = [as_variable, as_property, *spellings]
        for source in sources:
            text = os.getenv(source.name) if source.is_variable else self.properties.get(source.name)
            # Sources already followed are skipped, so `db.password=#[db.password]` reads the environment.
            if text is not None and source not in self.trail:
                further = replace(self, trail=(*self.trail, source))
                return Referent(self.expansion.add(text), source.is_variable, further)
        if reference["default"] is not None:
            return Referent(self.expansion.add(reference["default"]), False, self)
        if any(source in self.trail for source in sources):
            circle = " -> ".join([*(source.name for source in self.trail), name])
            raise Refusal(f"Its references form a cycle: {circle}. Give one of them a value.")
        raise Refusal(
            f"{label} is not set. Define the property {name} or the environment variable {variable}."
        )


def _spring_spellings(name: str) -> list[str]:
    """Returns the environment variables in which Spring looks for a name, in its order."""
    spellings = [name, name.replace(".", "_"), name.replace("-", "_"), re.sub(r"[.-]", "_", name)]
    return [*spellings, *map(str.upper, spellings)]


def _storable(text: str) -> str:
    """Returns the text, or refuses it if PostgreSQL could not store it."""
    if re.search("[\0\ud800-\udfff]", text):
        raise Refusal("It contains a NUL or bytes that aren't UTF-8. Save the file as UTF-8.")
    return text
