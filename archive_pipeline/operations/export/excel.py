"""Prepares a table for CSV, so that Excel shows each value as it is, and runs none as a formula."""

import pyarrow as pa
import pyarrow.compute as pc

# Excel takes 32,767 characters in a cell, and puts the rest of a longer value into the next row.
LONGEST_CELL = 32_000

_FORMULA = r"^[\t\r\n]|^[\s\p{Z}\p{C}]*[=+\-@＝＋－＠]"
# Excel would drop the zeros of 007, round an account's number, and take 1.5 or 1-2 for a date.
_NUMBER_OR_DATE = r"^[\s(.,$]*[0-9][0-9\s.,:/%()eE+\-]*$"
_SHOWN_RIGHTLY = r"^(0|-?[1-9][0-9]{0,10}|[0-9]{4}-[0-9]{2}-[0-9]{2})$"
# If Excel expects the other separator, it ignores our quotes, and begins a cell after that or after a line.
_INNER_FORMULA = r'([{other}\r\n]"*)([=@]|[+\-][^{other}\r\n]*[(|!])'
# We make the values of these columns ourselves.
_OUR_OWN = ("kind", "etalon_id", "origin_id", "revision_id", "record_id", "change")


def for_excel(rows: pa.Table, separator: str) -> tuple[pa.Table, int]:
    """Returns the table to write, and the number of values in it that are cut short."""
    inner_formula = _INNER_FORMULA.format(other="," if separator == ";" else ";")
    columns, cut = {}, 0
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        if pa.types.is_timestamp(column.type):
            # Excel does not know zones, and would show only the minutes of a time with a fraction.
            column = pc.floor_temporal(column.cast(pa.timestamp("us")), unit="second").cast(pa.timestamp("s"))
        elif pa.types.is_string(column.type) and name not in _OUR_OWN:
            # Most values repeat, and matching a pattern costs far more than finding the distinct ones.
            encoded = column.combine_chunks().dictionary_encode()
            values = _as_text(pc.replace_substring_regex(encoded.dictionary, inner_formula, r"\1'\2"))
            # Excel counts an emoji as two characters.
            has_emoji = pc.match_substring_regex(values, r"[\x{10000}-\x{10FFFF}]")
            starts = (pc.utf8_slice_codeunits(values, 0, most) for most in (LONGEST_CELL // 2, LONGEST_CELL))
            start = pc.if_else(has_emoji, *starts)
            is_long = pc.not_equal(start, values)
            cut += pc.sum(is_long.take(encoded.indices)).as_py() or 0
            values = pc.if_else(is_long, pc.binary_join_element_wise(start, "…", ""), values)
            column = values.take(encoded.indices)
        columns[name] = column
    return pa.table(columns), cut


def _as_text(column: pa.Array) -> pa.Array:
    """Puts an apostrophe before each value that Excel would run or alter."""
    is_risky = pc.match_substring_regex(column, f"{_FORMULA}|{_NUMBER_OR_DATE}")
    is_risky = pc.and_not(is_risky, pc.match_substring_regex(column, _SHOWN_RIGHTLY))
    return pc.if_else(is_risky, pc.binary_join_element_wise("'", column, ""), column)
