"""Typed values out of backend.properties, with the problems collected rather than raised."""

import re
from itertools import pairwise

from archive_pipeline.errors import Refusal, nearest
from archive_pipeline.settings.keys import PREFIX, Key
from archive_pipeline.settings.nodes import Node, parse_nodes
from archive_pipeline.settings.properties_file import PropertiesFile
from archive_pipeline.settings.references import References

MAX_IDENTIFIER_BYTES = 63

_COMMENT = re.compile(r"\s[#!](?!\[)")
_NO_COMMENTS = "A comment needs a line of its own."


class Reader:
    """A key with a problem yields a stand-in value, so look at `problems` before using any."""

    def __init__(self, file: PropertiesFile) -> None:
        self._entries = file.entries
        self._values = dict(self._entries)
        self._references = References(self._values)
        self.problems: dict[Key, str] = {}

    def complain(self, key: Key, problem: str) -> None:
        """Records a key's first problem; later ones follow from it."""
        self.problems.setdefault(key, problem)

    def number(self, key: Key, lowest: int, highest: int) -> int:
        text = self._text(key)
        if re.fullmatch(r"\+?[0-9]{1,9}", text) and lowest <= int(text) <= highest:
            return int(text)
        self._expected(key, f"a whole number from {lowest} to {highest}")
        return lowest

    def boolean(self, key: Key) -> bool:
        text = self._text(key).lower()
        if text not in ("true", "false"):
            self._expected(key, "true or false")
        return text == "true"

    def names(self, key: Key) -> frozenset[str]:
        text = self._text(key)
        if _COMMENT.search(text):
            self.complain(key, _NO_COMMENTS)
        return frozenset(filter(None, (name.strip().strip("\"'") for name in text.split(","))))

    def schema(self, key: Key) -> str:
        text = self._text(key)
        if _COMMENT.search(text):
            self.complain(key, _NO_COMMENTS)
        elif re.fullmatch(r"([\"']).*\1", text) or not text.isprintable():
            self.complain(key, "Write the schema's name without quotes or invisible characters.")
        elif len(text.encode()) > MAX_IDENTIFIER_BYTES:
            self.complain(key, f"It is longer than PostgreSQL's {MAX_IDENTIFIER_BYTES} bytes for a name.")
        return text

    def nodes(self, key: Key) -> tuple[Node, ...]:
        # Without its backslash, the list's next line is a property named after the node's number.
        for (name, _), (next_name, next_value) in pairwise(self._entries):
            if name == key and re.fullmatch(r",?[0-9]+", next_name) and "@" in next_value:
                self.complain(
                    key, "The list breaks off. End each line but its last with \\ and no space after."
                )
        try:
            return parse_nodes(self._written(key), self._references)
        except Refusal as refusal:
            self.complain(key, str(refusal))
            return ()

    def warnings(self) -> tuple[str, ...]:
        known = set(Key)
        short_names = [key.short_name for key in Key if key.startswith(PREFIX)]
        warnings = []
        for name, value in self._entries:
            if name in known:
                if value != self._values[name]:
                    warnings.append(
                        f"{name} is set more than once, to different values. The last one counts."
                    )
            elif name.lower().startswith(PREFIX):
                shown = name if name.isprintable() else ascii(name)
                advice = nearest(name[len(PREFIX) :], short_names)
                warnings.append(f"{shown} is not a key that this release knows, so it is ignored. {advice}")
        return tuple(dict.fromkeys(warnings))

    def _written(self, key: Key) -> str:
        return self._values.get(key, key.default or "")

    def _text(self, key: Key) -> str:
        try:
            return self._references.resolve(self._written(key)).strip()
        except Refusal as refusal:
            self.complain(key, str(refusal))
            return ""

    def _expected(self, key: Key, expectation: str) -> None:
        written = self._written(key)
        # Only a plain word is quoted: a stray backslash can pull in the next line, and a password with it.
        found = f", not {written!r}" if re.fullmatch(r"[\w\"'.,;+-]{0,20}", written) else ""
        hint = f" {_NO_COMMENTS}" if _COMMENT.search(written) else ""
        self.complain(key, f"It must be {expectation}{found}.{hint}")
