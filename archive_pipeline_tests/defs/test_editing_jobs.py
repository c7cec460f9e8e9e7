import pytest
from dagster._core.definitions.run_request import InstigatorType
from dagster._core.remote_origin import (
    RegisteredCodeLocationOrigin,
    RemoteInstigatorOrigin,
    RemoteRepositoryOrigin,
)
from dagster._core.scheduler.instigation import InstigatorState, InstigatorStatus, ScheduleInstigatorData

from archive_pipeline.defs.definitions import definitions
from archive_pipeline.execution.operations_file import load_operations
from archive_pipeline_tests.defs.runs import execute, failure_of, offered, output_of, write_operations
from archive_pipeline_tests.support.engine import journal

SCHEDULE = "operation_my_night_schedule"


def result_of(job, instance, **config):
    return output_of(instance, execute(job, instance, config).run_id)["result"].value


def switch_on(instance):
    repository = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("archive_pipeline"), "__repository__")
    origin, data = RemoteInstigatorOrigin(repository, SCHEDULE), ScheduleInstigatorData("0 1 * * *")
    state = InstigatorState(origin, InstigatorType.SCHEDULE, InstigatorStatus.RUNNING, data)
    (instance.update_instigator_state if instance.all_instigator_state() else instance.add_instigator_state)(
        state
    )


@pytest.mark.slow
@pytest.mark.shards(4)
def test_an_operation_is_created_changed_and_removed(located, instance):
    switch_on(instance)
    night = {
        "name": "my-night",
        "cron": "0 1 * * *",
        "keep_days": 5,
        "parameters": {"keep_single_period": 50},
    }
    said = result_of("create_operation", instance, **night)
    assert f"open Automation, and switch on {SCHEDULE}" in said
    assert "click Reload" in said
    defs = definitions()
    assert [each.name for each in defs.schedules] == [SCHEDULE]
    assert [each.name for each in (*defs.sensors, *defs.schedules, *defs.jobs) if not each.description] == []

    mistakes = {"name": "my-night", "registries": "persno", "shards": 4, "window": "02:00-05:00"}
    refusal = failure_of(instance, execute("change_operation", instance, mistakes).run_id)
    assert all(words in refusal for words in ("Did you mean person", "no shard 4", "never fires inside"))

    switch_on(instance)
    said = result_of("change_operation", instance, name="my-night", shards=1, unset="keep_days", reason="why")
    assert "Its schedule is on" in said
    assert load_operations(located.properties)["my-night"].values == {
        "keep_single_period": 50,
        "shards": (1,),
    }
    assert "Nothing was changed" in result_of("change_operation", instance, name="my-night", shards=1)

    assert "is now off" in result_of("remove_operation", instance, name="my-night")
    assert not instance.all_instigator_state()[0].is_running
    assert load_operations(located.properties) == {}
    _, changed, _ = journal(located)
    assert (changed["mode"], changed["status"], changed["reason"]) == ("operations_file", "COMPLETED", "why")
    assert changed["parameters"] == {
        "my-night.keep_days": {"old": "5", "new": None},
        "my-night.shards": {"old": None, "new": "1"},
    }


@pytest.mark.slow
def test_an_operation_that_erases_requires_its_words_and_a_confirmation(located, instance):
    write_operations(located, "operations:\n  my-night: {job: verify, cron: '@daily'}")
    switch_on(instance)

    def change(days, **more):
        words = f"history older than {days} days"
        config = {"name": "my-night", "job": "expire", "keep_days": days, "erase_for_good": words}
        return execute("change_operation", instance, config | more).run_id

    assert "erase_for_good says" in failure_of(instance, change(30, keep_days=3))
    for_other_days = change(3, **offered(instance, change(30)))
    assert "is not valid" in failure_of(instance, for_other_days)
    assert load_operations(located.properties)["my-night"].job == "verify"
    change(3, **offered(instance, for_other_days))
    assert load_operations(located.properties)["my-night"].values == {"keep_days": 3}
    assert not instance.all_instigator_state()[0].is_running

    located.configure(extra={"data.truncate": "true"})
    refused = execute("create_operation", instance, {"name": "deleting"}).run_id
    assert "data.truncate is on" in failure_of(instance, refused)


@pytest.mark.slow
def test_the_check_succeeds_or_lists_the_problems(located, instance):
    assert result_of("check_installation", instance).startswith("Ready: no problem found.")
    write_operations(located, "operations:\n  a: {kep_days: 1}")
    failure = failure_of(instance, execute("check_installation", instance).run_id)
    assert failure.startswith("Found 1 problem.\nProblem: ")
    assert "kep_days" in failure

    # A mistake that only the store shows stops neither the file from loading, nor an edit of another.
    write_operations(located, "operations:\n  a: {registries: persno}\n  b:")
    assert "operation 'a': registries" in failure_of(
        instance, execute("check_operations_file", instance).run_id
    )
    assert execute("change_operation", instance, {"name": "b", "keep_days": 1}).success
    assert execute("remove_operation", instance, {"name": "a"}).success


@pytest.mark.slow
def test_a_name_that_was_left_empty_is_refused(located, instance):
    refused = execute("remove_operation", instance, {"name": None}).run_id
    assert failure_of(instance, refused).startswith("name: it is required")
