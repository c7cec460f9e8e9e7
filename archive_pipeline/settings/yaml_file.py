"""YAML read as people mean it: values stay text, and a repeated key is a mistake."""

import re
from pathlib import Path
from typing import Any

import yaml
from yaml.composer import ComposerError

from archive_pipeline.errors import Refusal
from archive_pipeline.settings.properties_file import read_bytes

_TEXT = "tag:yaml.org,2002:str"
_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"
_SPACING = re.compile(r"(?<=\S)[ \t]+|^\s+(?=#|$)")


class _Loader(yaml.SafeLoader):
    """YAML 1.1 would make `no` false, `010` eight and `1:30` ninety, whether a name or a number was meant."""

    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        node = super().compose_scalar_node(anchor)
        if "\N{REPLACEMENT CHARACTER}" in node.value:
            raise ComposerError(
                problem="this text isn't UTF-8. Save the file so", problem_mark=node.start_mark
            )
        # A value that was left empty is not a deliberate null.
        if not (node.tag in (_NULL, _MERGE) and node.value):
            node.tag = _TEXT
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise ComposerError(problem="a key must be a plain name", problem_mark=key.start_mark)
            if key.value in seen:
                raise ComposerError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
            if key.tag == _NULL:
                key.tag = _TEXT
        return node


def read_yaml(path: Path) -> object:
    """The document as dicts with text keys, lists, text, and None for `null`."""
    # No-break spaces come with text that was pasted from a wiki or a mail.
    text = read_bytes(path).decode("utf-8-sig", "replace").replace("\N{NO-BREAK SPACE}", " ")
    # PyYAML takes no tab between tokens, though only one in the indentation is ambiguous.
    lines = [_SPACING.sub(_untab, line) for line in text.splitlines()] + [""]
    try:
        return yaml.load("\n".join(lines), _Loader)
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line if error.problem_mark else 0
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise Refusal(f"{path}, line {number + 1}: {cause}.{_advice(lines[number])}") from None
    except yaml.YAMLError:
        raise Refusal(f"{path} holds control characters. Save it as plain text in UTF-8.") from None
    except RecursionError:
        raise Refusal(f"{path} is nested too deeply.") from None


def _untab(spacing: re.Match[str]) -> str:
    return spacing[0].replace("\t", " ")


def _advice(line: str) -> str:
    if "\t" in line:
        return " Indent with spaces, not tabs."
    if re.search(r"cron: +[*@]", line):
        return " Put the cron expression in quotes."
    return ""
