"""Sets and removes keys in the text of a YAML file, and leaves every other character as it is.

A library that loads a document and dumps it again would also change its quotes, indentation and line ends.
Nothing here knows what an edit does to an alias elsewhere, so the caller must read the result and compare.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, takewhile
from typing import Any

import yaml

_ALIAS = "alias"
_SPACING = re.compile(r"(?<=\S)[ \t]+|^\s+(?=#|$)")
_PLAIN = re.compile(r"\w[\w./:+ -]*")
_INDENT = 2


def plain_lines(text: str) -> list[str]:
    """Returns the lines in a form that PyYAML can read. Each character keeps its column."""
    # No-break spaces come with text that was pasted from a wiki or a mail.
    lines = text.replace("\N{NO-BREAK SPACE}", " ").splitlines()
    # PyYAML refuses tabs. They become spaces, except in the indentation, where their width would matter.
    return [_SPACING.sub(lambda gap: gap[0].replace("\t", " "), line) for line in lines] + [""]


@dataclass(frozen=True)
class YamlText:
    """A YAML document as text. Edits return a copy. A path is the keys that lead from the top to a value."""

    text: str

    def keys(self, path: Sequence[str]) -> list[str]:
        """Returns the keys that are written at the path, without those that an alias or a merge brings."""
        node = self._find(path)[1]
        return [key.value for key, _ in node.value] if isinstance(node, yaml.MappingNode) else []

    def with_value(self, path: Sequence[str], value: object, *, before: str | None = None) -> "YamlText":
        """Returns a copy with the value at the path. A new key comes last, or ahead of the key `before`."""
        *above, name = path
        key, old = self._find(path)
        if key and old:
            start, end = self._after_colon(key), self._end(old)
            if self._start(old) < end and old.start_mark.line == key.start_mark.line:
                return self._replaced(self._start(old), end, _inline(value))
            # The old value is empty or begins on a later line. A comment after the colon stays.
            comment = re.match(r"[ \t]*#[^\r\n]*|", self.text[start:])
            assert comment
            return self._replaced(start, max(start + comment.end(), end), f" {_inline(value)}{comment[0]}")
        owner, mapping = self._find(above)
        if above and not owner:
            return self.with_value(above, {name: value})
        if isinstance(mapping, yaml.MappingNode) and not mapping.flow_style:
            return self._added_to_block(owner, mapping, name, value, before)
        return self._added_to_inline(above, name, value)

    def without(self, path: Sequence[str]) -> "YamlText":
        """Returns a copy without the entry, the comments on its lines, and those indented under it."""
        (key, value), mapping = self._find(path), self._find(path[:-1])[1]
        if not (key and value and isinstance(mapping, yaml.MappingNode)):
            return self
        if mapping.flow_style:
            start, end = self._start(key), self._end(value)
            if comma := re.match(r"\s*, *", self._plain[end:]):
                end += comma.end()
            elif comma := re.search(r", *\Z", self._plain[:start]):
                start = comma.start()
            return self._replaced(start, end, "")
        first, last = key.start_mark.line, self._last_line(key, value)
        outer = [line for line in self._lines[first:last] if _is_comment(line) and not _is_under(key, line)]
        # Also remove the blank line above the entry, which would otherwise be left over.
        around = "".join(self._lines[first - 1 : first] + self._lines[last + 1 : last + 2])
        if first and not outer and around.strip() in ("", "..."):
            first -= 1
        return self._replaced(self._starts[first], self._starts[last + 1], "".join(outer))

    def _added_to_block(
        self, owner: yaml.Node | None, mapping: yaml.MappingNode, name: str, value: object, before: str | None
    ) -> "YamlText":
        """Adds an entry to a mapping that has one key a line. `owner` is that mapping's own key."""
        column = mapping.value[0][0].start_mark.column
        step = column - owner.start_mark.column if owner else _INDENT
        lines = _block({name: value}, column, step)
        earlier = list(takewhile(lambda entry: entry[0].value != before, mapping.value))
        if isinstance(value, dict) and owner and owner.start_mark.column == 0:
            return self._appended(["", *lines] if self._lines[-1].strip() else lines)
        if earlier:
            return self._inserted(self._last_line(*earlier[-1]) + 1, lines)
        return self._inserted(owner.start_mark.line + 1 if owner else 0, lines)

    def _added_to_inline(self, above: Sequence[str], name: str, value: object) -> "YamlText":
        """Adds an entry to a mapping that is in braces, is an alias, or is empty."""
        (owner, node), entry = self._find(above), _inline({name: value})[1:-1]
        if node and node.tag == _ALIAS:
            return self._replaced(self._start(node), self._end(node), f"{{<<: *{node.value}, {entry}}}")
        if isinstance(node, yaml.MappingNode) and node.value:
            end = self._end(node.value[-1][1])
            return self._replaced(end, end, f", {entry}")
        if not (owner and node):
            cleared = self._replaced(self._start(node), self._end(node), "") if node else self
            return cleared._appended(_block({name: value}, 0, _INDENT))
        cleared = self._replaced(start := self._after_colon(owner), max(start, self._end(node)), "")
        if getattr(self._find(above[:-1])[1], "flow_style", False):
            return cleared._replaced(start, start, f" {{{entry}}}")
        lines = _block({name: value}, owner.start_mark.column + _INDENT, _INDENT)
        return cleared._inserted(owner.start_mark.line + 1, lines)

    def _appended(self, lines: list[str]) -> "YamlText":
        """Adds lines at the document's end, after any comments, which may be examples for the last entry."""
        in_document = takewhile(lambda line: not re.match(r"\.\.\.(\s|$)", line), self._lines)
        return self._inserted(len(list(in_document)), lines)

    def _inserted(self, number: int, lines: list[str]) -> "YamlText":
        newline = found[0] if (found := re.search(r"\r\n?|\n", self.text)) else "\n"
        at, added = self._starts[number], newline.join(lines)
        ends_a_line = at == 0 or self.text[at - 1] in "\r\n"
        return self._replaced(at, at, added + newline if ends_a_line else newline + added)

    def _replaced(self, start: int, end: int, text: str) -> "YamlText":
        return YamlText(self.text[:start] + text + self.text[end:])

    def _find(self, path: Sequence[str]) -> tuple[yaml.Node | None, yaml.Node | None]:
        """Returns the nodes of the key and of the value at the path, or None for one that is absent."""
        key, node = None, self._root
        for name in path:
            entries = node.value if isinstance(node, yaml.MappingNode) else []
            key, node = next((entry for entry in entries if entry[0].value == name), (None, None))
        return key, node

    def _last_line(self, key: yaml.Node, value: yaml.Node) -> int:
        """Returns the number of the entry's last line, counting the comments that are indented under it."""
        end = max(self._end(key), self._end(value))
        last = sum(start < end for start in self._starts) - 1
        for number, line in enumerate(self._lines[last + 1 :], last + 1):
            if _is_comment(line) and _is_under(key, line):
                last = number
            elif line.strip():
                break
        return last

    def _after_colon(self, key: yaml.Node) -> int:
        return self.text.find(":", self._end(key)) + 1

    def _start(self, node: yaml.Node) -> int:
        return self._offset(node.start_mark)

    def _end(self, node: yaml.Node) -> int:
        """Returns the offset just after the node's last character.

        PyYAML's own mark ends a block where the next key begins, which is past the comments between them.
        """
        if isinstance(node, yaml.CollectionNode) and not node.flow_style:
            return self._end(node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1])
        return len(self.text[: self._offset(node.end_mark)].rstrip())

    def _offset(self, mark: Any) -> int:
        return int(self._starts[mark.line] + mark.column)

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.splitlines(keepends=True)

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(map(len, self._lines))]

    @cached_property
    def _plain(self) -> str:
        # A comment in another encoding is held as lone surrogates, which PyYAML refuses.
        return re.sub("[\ud800-\udfff]", "?", self.text)

    @cached_property
    def _root(self) -> yaml.Node | None:
        node: yaml.Node | None = yaml.compose("\n".join(plain_lines(self._plain)), _Composer)
        return node


class _Composer(yaml.SafeLoader):
    """A loader that makes each alias a node of its own, so that its place in the text is known."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if not self.check_event(yaml.AliasEvent):
            return super().compose_node(parent, index)
        alias = self.get_event()  # type: ignore[no-untyped-call]
        return yaml.ScalarNode(_ALIAS, alias.anchor, alias.start_mark, alias.end_mark)


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("#")


def _is_under(key: yaml.Node, line: str) -> bool:
    return bool(len(line) - len(line.lstrip()) > key.start_mark.column)


def _block(mapping: dict[str, object], column: int, step: int) -> list[str]:
    lines = []
    for name, value in mapping.items():
        key = f"{' ' * column}{_inline(name)}:"
        if isinstance(value, dict):
            lines += [key, *_block(value, column + step, step)]
        else:
            lines.append(f"{key} {_inline(value)}")
    return lines


def _inline(value: object) -> str:
    """Formats a value on one line. It quotes text that a reader could take for another type, like `no`."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_inline(key)}: {_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if not isinstance(value, str):
        return str(as_read(value))
    resolved = yaml.resolver.Resolver().resolve(yaml.ScalarNode, value, (True, False))  # type: ignore[no-untyped-call]
    if _PLAIN.fullmatch(value) and not re.search(r": |[: ]$", value) and resolved.endswith(":str"):
        return value
    quoted: str = yaml.dump(value, default_style='"', allow_unicode=True, width=math.inf).strip()
    return quoted.replace("\N{NO-BREAK SPACE}", r"\_")


def as_read(value: Any) -> Any:
    """Returns the value as it is read back, once written, by a loader that takes every scalar for text."""
    if isinstance(value, list):
        return [as_read(item) for item in value]
    return value if isinstance(value, str) else str(value).lower().removesuffix(".0")
