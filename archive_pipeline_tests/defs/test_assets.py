import pytest

from archive_pipeline_tests.defs.runs import (
    add_backfill,
    archived_partitions,
    error_of_backfill,
    everything_said,
    failure_of,
    gist_of,
    materialize_range,
    materialized,
    tick,
)
from archive_pipeline_tests.support.engine import EAGER, journal

BOTH = ("record_archive", "relation_archive")


@pytest.fixture
def materialize(located, instance):
    """Runs a range of partitions, as a backfill does."""
    tick("archive_partitions", instance)

    def run(first, last, config=EAGER, assets=("record_archive",), configs=None):
        configs = dict.fromkeys(assets, config) if configs is None else configs
        return materialize_range(instance, first, last, assets, configs, {"dagster/backfill": "some"})

    return run


@pytest.mark.shards(4)
@pytest.mark.slow
def test_exactly_the_selected_partitions_are_archived_and_turn_green(located, instance, materialize):
    located.add_etalon(3, name="rare", shard=0)
    instance.add_dynamic_partitions("archive_pipeline_registries", ["rare", "persno"])
    refused = materialize("persno|0", "persno|3")
    assert "no registry 'persno'. Did you mean person?" in failure_of(instance, refused)
    assert not materialized(instance, refused)
    run_id = materialize("product|1", "rare|2")

    selected = {(name, shard) for name in ("product", "rare") for shard in (1, 2)}
    there = {(etalon.name, etalon.shard) for etalon in located.etalons()}
    assert archived_partitions(located) == selected & there != set()
    assert located.archived_rows() == located.archived_rows("record")
    shown = materialized(instance, run_id)
    assert set(shown) == {("record_archive", f"{name}|{shard}") for name, shard in selected}
    assert shown["record_archive", "rare|1"]["revisions_examined"] == 0
    assert journal(located)[-1]["launched_by"] == "backfill some"


@pytest.mark.shards(4)
@pytest.mark.slow
def test_two_assets_in_one_run_are_two_operations(located, instance, materialize):
    run_id = materialize("person|0", "person|3", assets=("record_archive", "relation_archive"))
    assert len(materialized(instance, run_id)) == 8
    assert {name for name, _ in archived_partitions(located, "record")} == {"person"}
    assert {name for name, _ in archived_partitions(located, "relation")} == {"works_for"}
    assert [each["status"] for each in journal(located)] == ["COMPLETED", "COMPLETED"]
    assert gist_of(instance, run_id) == ("archive", "completed", f"{len(located.archived_rows()):,} moved")


@pytest.mark.slow
@pytest.mark.shards(4)
def test_one_partition_of_classifications(located, instance, materialize):
    etalon = located.etalons("classifier")[0]
    key = f"{etalon.name}|{etalon.shard}"
    materialize(key, key, assets=["classification_archive"])
    assert archived_partitions(located, "classifier") == {(etalon.name, etalon.shard)}


@pytest.mark.slow
@pytest.mark.shards(4)
def test_config_that_contradicts_the_partitions_is_refused(located, instance, materialize):
    for name, value in {
        "registries": "org",
        "shards": "0",
        "classifiers": "okved",
        "archive_records": False,
    }.items():
        run_id = materialize("person|0", "person|1", EAGER | {name: value})
        assert failure_of(instance, run_id).startswith(name)
    assert not located.archived_rows()


@pytest.mark.slow
@pytest.mark.shards(4)
def test_a_shard_key_that_someone_added_by_hand_is_refused(instance, materialize):
    instance.add_dynamic_partitions("archive_pipeline_shards", ["4-7"])
    assert "'4-7' is not a shard" in failure_of(instance, materialize("person|3", "person|4-7"))


@pytest.mark.slow
def test_a_dry_run_moves_nothing_turns_nothing_green_and_says_so(located, instance):
    tick("archive_partitions", instance)
    configs = {"record_archive": EAGER | {"dry_run": True}}
    run_id = add_backfill(instance, "dry", {"record_archive": ["person|0"]}, configs)(
        "person|0", "record_archive"
    )
    assert instance.get_run_by_id(run_id).is_success
    assert not materialized(instance, run_id)
    said = everything_said(instance, run_id)
    assert "'would_move'" in said
    assert "moved" not in said.lower()
    assert "It was a dry run" in error_of_backfill(instance, "dry")


@pytest.mark.slow
@pytest.mark.parametrize("dry", ["record_archive", "relation_archive", "classification_archive"])
def test_dry_run_under_one_asset_holds_for_all_even_from_another_run(located, instance, materialize, dry):
    configs = dict.fromkeys(BOTH, EAGER | {"dry_run": False}) | {dry: EAGER | {"dry_run": True}}
    run_id = materialize("person|0", "person|0", assets=BOTH, configs=configs)
    assert instance.get_run_by_id(run_id).is_success
    assert not located.archived_rows()
    assert not materialized(instance, run_id)


@pytest.mark.slow
def test_an_asset_whose_parameters_were_forgotten_stops_the_whole_run(located, instance, materialize):
    run_id = materialize("person|0", "person|0", assets=BOTH, configs={"record_archive": EAGER})
    assert not instance.get_run_by_id(run_id).is_success
    assert not located.archived_rows()

    run_id = materialize("person|0", "person|0", configs={"relation_archive": {"keep_days": 90}})
    assert "none under record_archive" in failure_of(instance, run_id)

    configs = {"record_archive": EAGER, "relation_archive": {}}
    assert instance.get_run_by_id(
        materialize("person|0", "person|0", assets=BOTH, configs=configs)
    ).is_success


@pytest.mark.shards(4)
@pytest.mark.slow
def test_max_minutes_counts_from_the_first_run_and_going_on_keeps_the_rule(located, instance, materialize):
    # The first run must reach a pass within this time, also on a busy machine.
    config = EAGER | {"max_minutes": 0.08, "max_revisions_per_second": 1}
    first = materialize("person|0", "person|3", config)
    second = materialize("org|0", "org|3", config)

    assert [(each["status"], each["revisions"]) for each in journal(located)][1] == ("STOPPED", 0)
    assert not materialized(instance, second)
    assert not any(each["revisions_moved"] for each in materialized(instance, first).values())
    assert len(materialized(instance, first)) < 4
    assert [gist_of(instance, each)[1] for each in (first, second)] == ["stopped", "not begun"]
    assert any("Re-execute from failure" in entry.message for entry in instance.all_logs(second))

    # A re-execution has its own time, though it inherits the backfill's tag.
    again = materialize_range(
        instance,
        "org|3",
        "org|3",
        ["record_archive"],
        {"record_archive": EAGER | {"max_minutes": 0.08}},
        instance.get_run_by_id(second).tags | {"dagster/asset_partition_range_start": "org|3"},
        parent=second,
    )
    assert gist_of(instance, again)[1] != "not begun"

    # Going on must not fall back on the default rule.
    live = len(located.live_rows())
    refused = materialize("org|0", "org|0", {"keep_multi_period": 1})
    assert "it had `keep_single_period: 1` for org|0" in failure_of(instance, refused)
    assert (len(located.live_rows()), gist_of(instance, refused)[1]) == (live, "refused")
    assert gist_of(instance, materialize("org|0", "org|0", EAGER))[1] == "completed"
    assert "for org|1" in failure_of(instance, materialize("org|0", "org|1", {}))
    shown = materialized(instance, materialize("org|0", "org|0", {}))["record_archive", "org|0"]
    assert shown["rule"] == "keep_single_period: 10, keep_multi_period: 10, keep_days: 0"
    assert shown["revisions_in_archive"] > 0 == shown["revisions_moved"]
