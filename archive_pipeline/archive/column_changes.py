"""How a live table's columns differ from those that were recorded, and which differences are safe."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from archive_pipeline.kinds import Kind
from archive_pipeline.postgres.tables import Columns

_INTEGERS = ["smallint", "integer", "bigint", "numeric"]
_TEXT = re.compile(r"text|character varying(?:\((\d+)\))?")


@dataclass(frozen=True)
class ColumnChange:
    """`old` is None for a new column, and `new` for one that has vanished."""

    kind: Kind
    name: str
    old: str | None
    new: str | None

    @property
    def safe(self) -> bool:
        """Whether the archive can follow with nothing lost and the rule's meaning unchanged."""
        return self.old is None or (self.new is not None and _holds_all_of(self.new, self.old))

    def __str__(self) -> str:
        column = f"{self.kind.vistory}.{self.name}"
        if self.old is None:
            return f"{column} is new ({self.new})"
        if self.new is None:
            return f"{column} has vanished"
        return f"{column} has changed from {self.old} to {self.new}"


@dataclass(frozen=True)
class Rename:
    kind: Kind
    old: str
    new: str

    def __str__(self) -> str:
        return f"The archive's {self.kind.vistory}.{self.old} is renamed to {self.new}"


def column_changes(kind: Kind, recorded: Mapping[str, str], live: Columns) -> list[ColumnChange]:
    types = {column.name: column.archive_type for column in live}
    return [
        ColumnChange(kind, name, recorded.get(name), types.get(name))
        for name in {**recorded, **types}
        if recorded.get(name) != types.get(name)
    ]


def _holds_all_of(new: str, old: str) -> bool:
    if new in _INTEGERS and old in _INTEGERS:
        return _INTEGERS.index(new) > _INTEGERS.index(old)
    if (new_text := _TEXT.fullmatch(new)) and (old_text := _TEXT.fullmatch(old)):
        return float(new_text[1] or "inf") >= float(old_text[1] or "inf")
    return False
