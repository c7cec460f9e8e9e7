"""A table for people, which the terminal, Dagster and a forecast's page each draw in their own way."""

from collections.abc import Sequence
from typing import NamedTuple


class TextTable(NamedTuple):
    # Empty for none.
    title: str
    # One that starts with `>` heads a column of numbers.
    headers: list[str]
    rows: Sequence[Sequence[object]]
