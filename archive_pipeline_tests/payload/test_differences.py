"""Which values differ between two decoded payloads."""

import pytest

from archive_pipeline.payload.differences import ABSENT, differences


def test_nested_values_are_compared_part_by_part():
    before = {"flag": 1, "gone": "x", "same": None, "tags": ["a"], "weight": {"amount": 2.0, "unit": "kg"}}
    after = {"flag": True, "same": None, "tags": ["a", "b"], "weight": {"amount": 2.5, "unit": "kg"}}
    before["homes"], after["homes"] = [{"city": "Тверь", "floor": 1}], [{"city": "Клин", "floor": 1}, {}]
    assert differences(before, after) == [
        ("flag", 1, True),
        ("gone", "x", ABSENT),
        ("homes[1].city", "Тверь", "Клин"),
        ("homes[2]", ABSENT, {}),
        ("tags", ["a"], ["a", "b"]),
        ("weight.amount", 2.0, 2.5),
    ]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({}, {"a": None}, [("a", ABSENT, None, "cleared")]),
        ({}, {"a": []}, [("a", ABSENT, [], "cleared")]),
        ({"a": None}, {}, [("a", None, ABSENT, "removed")]),
        ({"a": None}, {"a": ""}, [("a", None, "", "changed")]),
        ({}, {"a": 0}, [("a", ABSENT, 0, "added")]),
        ({"a": {"unit": "kg"}}, {"a": None}, [("a.unit", "kg", None, "cleared")]),
        ({"a": [{"b": 1}]}, {"a": []}, [("a[1].b", 1, None, "cleared")]),
        ({"a": [{"b": 1}]}, {}, [("a[1].b", 1, ABSENT, "removed")]),
        ({"a": 0}, {"a": {"unit": "kg"}}, [("a", 0, ABSENT, "removed"), ("a.unit", ABSENT, "kg", "added")]),
    ],
)
def test_a_null_is_not_an_absent_attribute(before, after, expected):
    assert [(*each, each.verb) for each in differences(before, after)] == expected
