"""Which values differ between two decoded payloads."""

from archive_pipeline.payload.differences import differences


def test_nested_values_are_compared_part_by_part():
    before = {"flag": 1, "gone": "x", "none": None, "tags": ["a"], "weight": {"amount": 2.0, "unit": "kg"}}
    after = {"flag": True, "empty": [], "tags": ["a", "b"], "weight": {"amount": 2.5, "unit": "kg"}}
    before["homes"], after["homes"] = [{"city": "Тверь", "floor": 1}], [{"city": "Клин", "floor": 1}, {}]
    assert differences(before, after) == [
        ("flag", 1, True),
        ("gone", "x", None),
        ("homes[1].city", "Тверь", "Клин"),
        ("homes[2]", None, {}),
        ("tags", ["a"], ["a", "b"]),
        ("weight.amount", 2.0, 2.5),
    ]
