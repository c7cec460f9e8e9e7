"""Reads a YAML file with every value as text. Its errors name the line and the likely cause."""

import re
from pathlib import Path
from typing import Any

import yaml
from yaml.composer import ComposerError

from archive_pipeline.errors import Refusal
from archive_pipeline.settings.yaml_text import plain_lines

_TEXT = "tag:yaml.org,2002:str"
_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"


def read_yaml(path: Path, content: bytes) -> object:
    """Returns the document as dicts with text keys, lists, text, and None for `null`."""
    lines = plain_lines(content.decode("utf-8-sig", "replace"))
    try:
        return yaml.load("\n".join(lines), _Loader)
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line if error.problem_mark else 0
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise Refusal(f"{path}, line {number + 1}: {cause}.{_advice(lines[number])}") from None
    except yaml.YAMLError:
        raise Refusal(f"{path} contains control characters. Save it as plain text in UTF-8.") from None
    except RecursionError:
        raise Refusal(f"{path} is nested too deeply.") from None


def _advice(line: str) -> str:
    if "\t" in line:
        return " Indent with spaces, not tabs."
    if re.search(r"cron: +[*@]", line):
        return " Put the cron expression in quotes."
    return ""


class _Loader(yaml.SafeLoader):
    """Reads every value as text, because YAML 1.1 would make `no` false, `010` eight and `1:30` ninety."""

    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        node = super().compose_scalar_node(anchor)
        if "\N{REPLACEMENT CHARACTER}" in node.value:
            raise ComposerError(
                problem="this text isn't UTF-8. Save the file so", problem_mark=node.start_mark
            )
        # Only a `null` that was typed out becomes None. A value that was left out becomes empty text.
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
