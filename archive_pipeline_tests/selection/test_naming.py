"""Lists of etalon ids, as people paste them."""

from uuid import UUID

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.operations.history.options import HistoryOptions
from archive_pipeline.selection.naming import EtalonsOptions

A, B = UUID(int=1), UUID(int=2)


@pytest.mark.parametrize(
    "typed",
    [
        *(f"{A}{between}{B}" for between in [",", " ", ";", "; ", "\n", "\r\n", "\t", "\xa0", ",\n\n"]),
        f"\ufeff{A};\r\n{B};\r\n",
        f"'{A}', \"{B}\"",
        [f"{A},", f"{B} {A}"],
    ],
)
def test_any_usual_separator_divides_the_ids(typed):
    assert EtalonsOptions.parse({"etalons": typed}).etalon_ids == (A, B)


@pytest.mark.parametrize("typed", [" ;\r\n", [str(A), ""], f"etalon_id\n{A}", f"{A}{B}"])
def test_nothing_but_a_separator_is_skipped(typed):
    with pytest.raises(Refusal, match="is not an etalon id"):
        EtalonsOptions.parse({"etalons": typed})


def test_history_takes_one_id():
    assert HistoryOptions.parse({"etalon": f"{A};\r"}).etalon == A
    with pytest.raises(Refusal, match="give one etalon id, not 2"):
        HistoryOptions.parse({"etalon": f"{A} {B}"})
