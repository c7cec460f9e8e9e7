"""What the partitions, the check and the Runs list show after things have happened outside a pass."""

from collections import Counter

import pytest
from dagster import AssetCheckKey, AssetKey

from archive_pipeline.archive import by_name
from archive_pipeline.defs.assets import shard_summary
from archive_pipeline.defs.definitions import definitions
from archive_pipeline.settings.system import PATH_VARIABLE
from archive_pipeline_tests.defs.runs import (
    enqueue,
    execute,
    gist_of,
    materialized,
    offered,
    re_execute,
    tick,
)
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import EAGER, archive, journal
from archive_pipeline_tests.support.history import in_archive, restore, verify

ASSET = AssetKey("record_archive")
CHECK = AssetCheckKey(ASSET, "verify")


@pytest.fixture
def store(make_store, monkeypatch):
    store = make_store(shards=2, etalons=0, kinds=("record",), classifier_schema=None)
    monkeypatch.setenv(PATH_VARIABLE, str(store.configure()))
    return store


def shown_counts(instance):
    """As the UI has them: a later observation overrides a materialization."""
    records = [
        *instance.fetch_materializations(ASSET, 99).records,
        *instance.fetch_observations(ASSET, 99).records,
    ]
    records.sort(key=lambda record: record.timestamp)
    events = (record.asset_materialization or record.asset_observation for record in records)
    return +Counter({event.partition: event.metadata["revisions_in_archive"].value for event in events})


def last_change(instance):
    [record] = instance.fetch_observations(ASSET, 1).records
    return record.asset_observation.metadata["last_change"].value


@pytest.mark.slow
def test_a_partition_shows_what_the_archive_has_of_it(store, instance, monkeypatch):
    person, org, _ = (
        store.add_etalon(n, name=name, shard=0) for name, n in [("person", 6), ("org", 9), ("org", 3)]
    )
    store.add_etalon(1, name="org", shard=1)
    monkeypatch.setattr(by_name, "ORIGINS_PER_PIECE", 2)
    with_cold_tier(store, "live")
    archive(store)
    freeze(store)

    # This night examines nothing, and the archive was filled without this instance.
    night = materialized(instance, execute("archive_revisions", instance, EAGER).run_id)
    assert {key: each["in_archive"] for (_, key), each in night.items()} == {
        "person|0": "5 revisions",
        "org|0": "10 revisions",
        "org|1": "0 revisions",
    }
    assert (
        night["record_archive", "org|0"]["rule"]
        == "keep_single_period: 1, keep_multi_period: 1, keep_days: 0"
    )
    assert "revisions_moved" not in night["record_archive", "org|0"]

    restore(store, org)
    tick("archive_refresh", instance)
    assert shown_counts(instance) == {"person|0": 5, "org|0": 2}
    restore_id = journal(store)[-1]["operation_id"]
    assert last_change(instance) == f"The count fell from 10 to 2 revisions after the restore {restore_id}."
    restored = execute("restore_revisions", instance, {"etalons": str(person.id)})
    assert gist_of(instance, restored.run_id) == ("restore", "completed", "5 restored")
    assert shown_counts(instance) == {"org|0": 2}

    # A pass adds to the counts. Neither it nor the sensor counts the shard again.
    monkeypatch.setattr(shard_summary, "count_piece", None)
    another_rule = execute("archive_revisions", instance, EAGER | {"keep_single_period": 4})
    assert len(materialized(instance, another_rule.run_id)) == 3
    assert tick("archive_refresh", instance).skip_message == "Corrected the counts of 0 partitions."
    assert shown_counts(instance) == {"person|0": 2, "org|0": 7}


@pytest.mark.slow
def test_a_listing_is_no_erasure_and_no_run_shows_its_parents_outcome(store, instance):
    etalon, other, *_ = (store.add_etalon(4, name="person", shard=0) for _ in range(4))
    execute("archive_revisions", instance, EAGER)
    store.wipe(etalon)

    listing = execute("purge_archive", instance).run_id
    assert gist_of(instance, listing) == ("listing", "completed", "3 to erase")
    erasure = execute("purge_archive", instance, offered(instance, listing)).run_id
    assert gist_of(instance, erasure) == ("purge", "completed", "3 erased")
    assert shown_counts(instance) == {"person|0": 9}
    [purge_id] = (each["operation_id"] for each in journal(store) if each["mode"] == "purge")
    assert last_change(instance) == f"The count fell from 12 to 9 revisions after the purge {purge_id}."
    assert gist_of(instance, re_execute(instance, erasure)) == ("listing", "refused", "0 to erase")

    enqueue("purge_archive", instance, tags=instance.get_run_by_id(erasure).tags)
    [never_begun] = instance.get_runs(limit=1)
    instance.report_run_canceled(never_begun)
    tick("archive_refresh", instance)
    assert gist_of(instance, never_begun.run_id) == ("-", "-", "-")

    # The purge has been counted, so it is not given as the cause again.
    restore(store, other)
    tick("archive_refresh", instance)
    assert last_change(instance).endswith(
        f"6 revisions after the restore {journal(store)[-1]['operation_id']}."
    )


@pytest.mark.slow
def test_a_failed_check_stays_red_until_a_verification_passes(store, instance):
    def shown():
        """None if the UI has no result, as the last one is of an earlier materialization."""
        [record] = instance.event_log_storage.get_asset_check_execution_history(CHECK, 1)
        [latest] = instance.fetch_materializations(ASSET, 1).records
        result = record.evaluation if record.status.value != "PLANNED" else None
        return (
            result.passed
            if result and result.target_materialization_data.storage_id == latest.storage_id
            else None
        )

    store.add_etalon(4, name="person", shard=1)
    execute("archive_revisions", instance, EAGER)
    in_archive(store, "UPDATE {schema}.archived_count SET revisions = revisions + 1")
    assert gist_of(instance, execute("verify_archive", instance).run_id) == ("verify", "failed", "3 examined")
    assert shown() is False

    store.add_etalon(4, name="person", shard=0)
    job = definitions().resolve_implicit_global_asset_job_def().get_subset(asset_selection={ASSET})
    assert job.execute_in_process(instance=instance, partition_key="person|0").success
    assert shown() is False
    assert execute("verify_archive", instance, {"shards": 0}).success
    assert shown() is False

    in_archive(store, "UPDATE {schema}.archived_count SET revisions = revisions - 1 WHERE shard = 1")
    verify(store)
    tick("archive_refresh", instance)
    assert shown() is True

    # Dagster would show a refused run of the asset as a failure of the check.
    refused = {"ops": {"record_archive": {"config": {"shards": 1}}}}
    job.execute_in_process(refused, instance=instance, partition_key="person|0", raise_on_error=False)
    tick("archive_refresh", instance)
    assert shown() is True
