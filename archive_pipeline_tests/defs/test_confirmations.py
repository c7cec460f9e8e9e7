"""A confirmation is good once, for exactly what was shown."""

import shutil
from pathlib import Path

import pytest

from archive_pipeline.defs.jobs import confirmation
from archive_pipeline.settings.system import PATH_VARIABLE, load_settings
from archive_pipeline_tests.defs.runs import enqueue, execute, failure_of, offered, re_execute
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.history import in_archive

PURGE, SWITCH = "purge_archive", "change_system_parameters"
ON = {"truncate": True}


@pytest.fixture
def wiped(located):
    """A wiped etalon with archived revisions."""
    archive(located)
    return wipe_one(located)


def wipe_one(store):
    etalon = next(each for each in store.etalons() if store.archived_revisions(each))
    store.wipe(etalon)
    return etalon


def confirmed(job, instance, config=None):
    """The run config with the line that a launch of it says to type."""
    return (config or {}) | offered(instance, execute(job, instance, config).run_id)


def said(instance, run_id):
    return "\n".join(entry.message for entry in instance.all_logs(run_id))


def assert_rejected(instance, run_id):
    assert "is not valid" in failure_of(instance, run_id)


def truncate_is_on(store):
    return load_settings(store.properties).truncate


@pytest.mark.slow
def test_an_empty_listing_offers_to_delete_what_a_killed_command_left(make_store, instance, monkeypatch):
    store = with_cold_tier(make_store(etalons=0, kinds=("record",), classifier_schema=None))
    monkeypatch.setenv(PATH_VARIABLE, str(store.properties))
    store.add_etalon(3)
    archive(store)
    freeze(store)
    [listed] = store.frozen_files()
    left = Path(shutil.copy(listed, listed.with_name("left.parquet")))
    in_archive(
        store,
        "INSERT INTO {schema}.cold_file (id, kind, shard, name, job_execution_id) "
        f"VALUES (gen_random_uuid(), 'record', 0, '{left.relative_to(store.cold.root)}', 1)",
    )

    config = confirmed("expire_archive", instance, {"keep_days": 36500})
    assert config["confirm"].startswith("delete the old files") and left.exists()
    assert execute("expire_archive", instance, config).success
    assert store.cold.files() == {listed}


@pytest.mark.slow
def test_a_purge_erases_what_was_listed_and_its_confirmation_never_works_again(located, instance, wiped):
    before = len(located.archived_rows())
    config = confirmed(PURGE, instance)
    erased = execute(PURGE, instance, config)
    assert erased.success
    assert config["confirm"].startswith(f"erase {before - len(located.archived_rows())} revisions for good")
    assert not located.archived_revisions(wiped)

    later = wipe_one(located)
    assert_rejected(instance, re_execute(instance, erased.run_id))
    remembered = execute(PURGE, instance, config)
    assert_rejected(instance, remembered.run_id)
    assert located.archived_revisions(later)

    assert execute(PURGE, instance, offered(instance, remembered.run_id)).success
    assert not located.archived_revisions(later)
    empty = said(instance, execute(PURGE, instance).run_id)
    assert "nothing to confirm" in empty and "confirm:" not in empty


@pytest.mark.slow
def test_a_confirmation_covers_the_rows_the_selection_and_the_mass_wipe(located, instance, wiped):
    for change in ({"etalons": str(wiped.id)}, {"confirm_mass_wipe": True}, {"confirm": "erase for good"}):
        assert_rejected(instance, execute(PURGE, instance, confirmed(PURGE, instance) | change).run_id)

    config = confirmed(PURGE, instance)
    wipe_one(located)
    assert_rejected(instance, execute(PURGE, instance, config).run_id)
    assert located.archived_revisions(wiped)


@pytest.mark.slow
def test_a_mass_wipe_needs_both_confirmations(located, instance):
    archive(located)
    for etalon in located.etalons():
        located.wipe(etalon)
    guarded = said(instance, execute(PURGE, instance).run_id)
    assert "list again with confirm_mass_wipe" in guarded
    assert "confirm: erase" not in guarded

    listed = execute(PURGE, instance, {"confirm_mass_wipe": True}).run_id
    assert "being reloaded" in said(instance, listed)
    config = {"confirm_mass_wipe": True} | offered(instance, listed)
    assert "mass wipe" in config["confirm"]
    assert located.archived_rows("record")
    assert execute(PURGE, instance, config).success
    assert not located.archived_rows("record")


@pytest.mark.slow
def test_of_two_launches_with_one_confirmation_only_the_first_has_it(located, instance, wiped):
    config = confirmed(PURGE, instance)
    first, second = enqueue(PURGE, instance, config), enqueue(PURGE, instance, config)
    assert_rejected(instance, second())
    assert located.archived_revisions(wiped)
    assert instance.get_run_by_id(first()).is_success


def test_a_confirmation_that_lay_unused_expires(located, instance, monkeypatch):
    monkeypatch.setattr(confirmation, "GOOD_FOR_SECONDS", 0)
    assert_rejected(instance, execute(SWITCH, instance, confirmed(SWITCH, instance, ON)).run_id)
    assert not truncate_is_on(located)


@pytest.mark.slow
def test_truncate_is_switched_on_once_and_off_with_no_confirmation(located, instance):
    before = located.properties.read_bytes()
    shown = execute(SWITCH, instance, ON | {"threads": 2})
    assert "data.threads: 1 -> 2, data.truncate: false -> true" in failure_of(instance, shown.run_id)
    assert located.properties.read_bytes() == before

    config = ON | {"threads": 2} | offered(instance, shown.run_id)
    switched = execute(SWITCH, instance, config)
    assert truncate_is_on(located)
    assert execute(SWITCH, instance, {"truncate": False, "threads": 1}).success

    assert_rejected(instance, re_execute(instance, switched.run_id))
    assert_rejected(instance, execute(SWITCH, instance, config).run_id)
    assert not truncate_is_on(located)


@pytest.mark.slow
def test_deleting_the_run_that_spent_a_confirmation_does_not_revive_it(located, instance):
    config = confirmed(SWITCH, instance, ON)
    instance.delete_run(execute(SWITCH, instance, config).run_id)
    assert truncate_is_on(located)
    located.configure()
    assert_rejected(instance, execute(SWITCH, instance, config).run_id)


@pytest.mark.slow
def test_a_confirmation_of_truncate_covers_the_other_changes(located, instance):
    for change in ({"threads": 2}, {"confirm_truncate": "delete revisions for good"}):
        assert_rejected(instance, execute(SWITCH, instance, confirmed(SWITCH, instance, ON) | change).run_id)
    assert not truncate_is_on(located)
