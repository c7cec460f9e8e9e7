"""Lays out a table to fit the terminal, with every number and id on one line."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rich import box
from rich.cells import cell_len
from rich.console import JustifyMethod
from rich.table import Table

_GAP = 2
# This is the length of a UUID. A longer word is folded.
_LONGEST_WORD = 36


class _TextColumn(NamedTuple):
    header: str
    numeric: bool
    cells: Sequence[str]

    @property
    def full_width(self) -> int:
        return max(map(cell_len, [self.header, *self.cells]))

    @property
    def least_width(self) -> int:
        words = self.cells if self.numeric else " ".join(self.cells).split()
        return min(_LONGEST_WORD, max(map(cell_len, [*self.header.split(), *words]), default=0))

    @property
    def wrapping_cells(self) -> int:
        least = self.least_width
        return sum(cell_len(cell) > least for cell in self.cells)


def fitted(headers: Sequence[str], rows: Iterable[Sequence[str]], width: int) -> Iterator[Table]:
    """Yields tables that fit the width. Text wraps between words.

    Columns that still don't fit go into a further table, which repeats the first column.
    """
    first, *others = (
        _TextColumn(header.lstrip(">"), header.startswith(">"), cells)
        for header, *cells in zip(headers, *rows, strict=True)
    )
    columns = [first]
    for column in others:
        if len(columns) > 1 and _total(each.least_width for each in [*columns, column]) > width:
            yield _table(columns, width)
            columns = [first]
        columns.append(column)
    yield _table(columns, width)


def _table(columns: list[_TextColumn], width: int) -> Table:
    widths = _widths(columns, width)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for column, its_width in zip(columns, widths, strict=True):
        justify: JustifyMethod = "right" if column.numeric else "left"
        table.add_column(column.header, justify=justify, width=its_width, overflow="fold")
    for row in zip(*(column.cells for column in columns), strict=True):
        table.add_row(*row)
    return table


def _widths(columns: list[_TextColumn], width: int) -> list[int]:
    """Returns the widths. Spare room goes to the columns that would wrap most cells, then to the widest."""
    widths = [column.least_width for column in columns]
    for n, column in sorted(enumerate(columns), key=lambda each: -each[1].wrapping_cells):
        if _total(widths) - widths[n] + column.full_width <= width:
            widths[n] = column.full_width
    lacking = [column.full_width - now for column, now in zip(columns, widths, strict=True)]
    if any(lacking):
        widths[lacking.index(max(lacking))] += max(0, width - _total(widths))
    return widths


def _total(widths: Iterable[int]) -> int:
    return sum(width + _GAP for width in widths) - _GAP
