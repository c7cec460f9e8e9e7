import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.kinds import Kind
from archive_pipeline.settings.parameters import Parameters


def test_defaults():
    assert Parameters.parse({}).model_dump(exclude_none=True) == {
        "etalon_block_size": 10_000,
        "full_scan": False,
        "revision_block_size": 20_000,
        "skip_single_period": False,
        "keep_single_period": 10,
        "skip_multi_period": False,
        "keep_multi_period": 10,
        "archive_records": True,
        "archive_relations": True,
        "archive_classifications": True,
        "dry_run": False,
        "vacuum": True,
        "max_replica_lag_seconds": 30,
        "max_retained_wal_mb": 1024,
        "full_speed": False,
    }
    assert all(field.description for field in Parameters.model_fields.values())


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("shards", "0, 4-7", (0, 4, 5, 6, 7)),
        ("shards", 0, (0,)),
        ("shards", [5, "4 – 6", "010"], (4, 5, 6, 10)),
        ("registries", " person, org,person", ("org", "person")),
        ("classifiers", ["no", "<script>"], ("<script>", "no")),
        ("keep_single_period", "010", 10),
        ("keep_multi_period", 0, 0),
        ("revision_block_size", "20_000", 20_000),
        ("keep_days", None, None),
        ("max_minutes", "0.5", 0.5),
        ("vacuum", "No", False),
        ("operation_id", " ночь'; -- ", "ночь'; --"),
        ("window", " 1:00-5:00 UTC ", "1:00-5:00 UTC"),
    ],
)
def test_values_are_read_and_survive_a_dump(name, given, expected):
    parameters = Parameters.parse({name: given})
    assert getattr(parameters, name) == expected
    assert Parameters.parse(parameters.model_dump(mode="json", exclude_none=True)) == parameters
    assert Parameters.model_validate_json(parameters.model_dump_json()) == parameters


@pytest.mark.parametrize("name", ["shards", "registries", "classifiers"])
@pytest.mark.parametrize(
    "value", [None, "", " ", [], [""], ",", "1,", "1,,2", [None], True, {}, [["1"]], "1\0"]
)
def test_a_slip_never_widens_a_selection(name, value):
    with pytest.raises(Refusal, match=f"^{name}: "):
        Parameters.parse({name: value})


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("shards", "7-4", "Did you mean 4-7"),
        ("shards", -1, "not a shard"),
        ("shards", "0-99999999999", "no store has"),
        ("shards", "1 2", "not a shard"),
        ("keep_single_period", -1, "greater than or equal to 0"),
        ("keep_single_period", True, "whole number"),
        ("keep_single_period", 1.5, "integer"),
        ("keep_single_period", None, "not empty"),
        ("etalon_block_size", "10.000", "plain digits"),
        ("revision_block_size", 2**31, "2147483647"),
        ("keep_days", 10**9, "100000"),
        ("keep_days", "", "not empty"),
        ("max_minutes", 0, "greater than 0"),
        ("max_minutes", 1e300, "less than"),
        ("max_minutes", "1,5", "1.5"),
        ("max_minutes", "1:30", "number"),
        ("max_replica_lag_seconds", float("nan"), "finite"),
        ("max_revisions_per_second", False, "number"),
        ("dry_run", "maybe", "true or false"),
        ("operation_id", " ", "visible"),
        ("operation_id", "a\0", "visible"),
        ("operation_id", "a\udcff", "string|visible"),
        ("operation_id", "a" * 256, "255"),
        ("window", "", "not a window"),
        ("window", "01:00-05:00 Europe/Moskow", "Did you mean Europe/Moscow"),
    ],
)
def test_a_bad_value_is_refused_by_name(name, value, cause):
    with pytest.raises(Refusal, match=f"^{name}: .*({cause})"):
        Parameters.parse({name: value})


def test_every_mistake_is_listed():
    with pytest.raises(
        Refusal, match=r"keep_days: .*\n'registry' is not a parameter. Did you mean registries"
    ):
        Parameters.parse({"registry": "person", "keep_days": -1})


@pytest.mark.parametrize(
    "values",
    [
        {"archive_records": False, "archive_relations": False, "archive_classifications": False},
        {"skip_single_period": True, "skip_multi_period": True},
        {"classifiers": "okved", "archive_classifications": False},
        {"registries": "person", "archive_records": False, "archive_relations": False},
    ],
)
def test_a_selection_that_can_do_nothing_is_refused(values):
    with pytest.raises(Refusal, match="selects nothing") as caught:
        Parameters.parse(values)
    assert all(name in str(caught.value) for name in values)


def test_kinds_are_those_switched_on():
    assert Parameters().kinds == tuple(Kind)
    assert Parameters.parse({"archive_relations": False}).kinds == (Kind.RECORD, Kind.CLASSIFIER)
