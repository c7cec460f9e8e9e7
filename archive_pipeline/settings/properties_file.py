"""A Java properties file, held so that it can be written back byte for byte."""

from codecs import BOM_UTF8
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import javaproperties
from javaproperties import KeyValue, PropertiesElement

from archive_pipeline.errors import Refusal

MAX_FILE_BYTES = 4 * 2**20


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
        # Raised outside the handler, whose exception quotes a piece of what may be a password.
        raise Refusal(
            f"The property at line {line} of {path} has \\u without four hexadecimal digits after it. "
            "Write a backslash as \\\\."
        )

    @property
    def entries(self) -> list[tuple[str, str]]:
        """Every key and value, trimmed, in the file's order and with its repeats."""
        return [(one.key.strip(), one.value.strip()) for one in self.elements if isinstance(one, KeyValue)]

    def to_bytes(self) -> bytes:
        text = "".join(element.source for element in self.elements)
        return self.bom + text.encode("utf-8", "surrogateescape")
