from dagster import AssetKey

from archive_pipeline.defs.names import POOL
from archive_pipeline.settings.system import load_settings
from archive_pipeline_tests.defs.runs import execute, failure_of, tick
from archive_pipeline_tests.support.engine import journal

JOB = "change_system_parameters"
SHOWN = AssetKey("archive_system_parameters")


def pool_limit(instance):
    return instance.event_log_storage.get_concurrency_info(POOL).slot_count


def shown(instance):
    metadata = instance.get_latest_materialization_event(SHOWN).asset_materialization.metadata
    return {name: value.value for name, value in metadata.items()}


def test_only_what_was_filled_in_changes_and_the_journal_has_old_and_new(located, instance):
    before = located.properties.read_bytes()
    assert execute(JOB, instance, {"threads.cluster": 3, "reason": "a quiet week"}).success

    assert located.properties.read_bytes().startswith(before)
    settings = load_settings(located.properties)
    assert (settings.threads, settings.cluster_threads, settings.truncate) == (1, 3, False)
    (entry,) = journal(located)
    assert entry["parameters"] == {"data.threads.cluster": {"old": 1, "new": 3}}
    assert (entry["status"], entry["reason"]) == ("COMPLETED", "a quiet week")
    assert pool_limit(instance) == 3
    assert shown(instance)["data.threads.cluster"] == "3"

    assert execute(JOB, instance).success
    assert len(journal(located)) == 1


def test_keep_days_is_editable_down_to_0(located, instance):
    located.configure(extra={"data.keep.days": None})
    assert execute(JOB, instance, {"keep.days": 0}).success
    assert journal(located)[0]["parameters"] == {"data.keep.days": {"old": 30, "new": 0}}
    assert shown(instance)["data.keep.days"] == "0"


def test_a_bad_value_and_a_read_only_file_are_refused(located, instance):
    before = located.properties.read_bytes()
    assert "from 1 to 256" in failure_of(instance, execute(JOB, instance, {"threads": 0}).run_id)
    located.properties.chmod(0o444)
    assert "read-only" in failure_of(instance, execute(JOB, instance, {"threads": 2}).run_id)
    assert located.properties.read_bytes() == before


def test_an_invalid_value_in_the_file_can_be_repaired(located, instance):
    located.configure(extra={"data.threads": "many"})
    assert execute(JOB, instance, {"threads": 2}).success
    assert journal(located)[0]["parameters"] == {"data.threads": {"old": None, "new": 2}}


def test_the_sensor_follows_the_file_and_shows_it_without_passwords(located, instance):
    tick("archive_limits", instance)
    instance.event_log_storage.set_concurrency_slots(POOL, 9)
    tick("archive_limits", instance)
    assert pool_limit(instance) == 1
    assert len(instance.fetch_materializations(SHOWN, limit=9).records) == 1

    located.configure(extra={"data.threads.cluster": 4})
    tick("archive_limits", instance)
    assert pool_limit(instance) == 4
    assert located.nodes[0].name in shown(instance)["data.nodes"]
    assert located.nodes[0].password not in str(shown(instance))
