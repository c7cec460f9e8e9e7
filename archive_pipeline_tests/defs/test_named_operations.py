"""However it is launched, a named operation obeys operations.yaml as it is, and the journal has its name."""

import pytest
from dagster import build_schedule_context

from archive_pipeline.defs.config import run_config
from archive_pipeline.defs.definitions import definitions
from archive_pipeline.defs.names import OPERATION_TAG
from archive_pipeline.execution.operations_file import find_operation
from archive_pipeline_tests.defs.runs import execute, failure_of, re_execute, write_operations
from archive_pipeline_tests.support.engine import archive, journal

JOB = "operation_nightly"
NIGHTLY = """
operations:
  nightly:
    cron: "0 1 * * *"
    growth_revisions: 1
    parameters: {keep_single_period: 1, shards: 0, archive_relations: false, archive_classifications: false}
"""
KEEPING_MORE = NIGHTLY.replace("keep_single_period: 1", "keep_single_period: 4")


@pytest.fixture
def etalon(located):
    write_operations(located, NIGHTLY)
    return located.add_etalon(6, shard=0)


@pytest.mark.slow
def test_by_hand_it_follows_a_file_that_was_edited_since_the_definitions_loaded(located, instance, etalon):
    job = definitions().resolve_job_def(JOB)
    # The Launchpad would fill in a default, and remember it.
    assert not [
        field for field in job.run_config_schema.config_type.fields.values() if field.default_provided
    ]
    write_operations(located, KEEPING_MORE)

    job.execute_in_process(instance=instance)
    assert len(located.live_revisions(etalon)) == 4
    job.execute_in_process({"keep_single_period": 2}, instance=instance)
    assert len(located.live_revisions(etalon)) == 2
    assert [each["operation_name"] for each in journal(located)] == ["nightly", "nightly"]


@pytest.mark.slow
def test_a_scheduled_run_and_its_re_execution_follow_the_file(located, instance, etalon):
    repository = definitions().get_repository_def()
    context = build_schedule_context(instance, repository_def=repository)
    (request,) = repository.schedule_defs[0].evaluate_tick(context).run_requests
    scheduled = execute(JOB, instance, request.run_config, tags=request.tags)
    assert len(located.live_revisions(etalon)) == 1

    later = located.add_etalon(6, shard=0)
    write_operations(located, KEEPING_MORE)
    re_execute(instance, scheduled.run_id)
    assert len(located.live_revisions(later)) == 4
    assert [each["operation_name"] for each in journal(located)] == ["nightly", "nightly"]


@pytest.mark.slow
@pytest.mark.shards(4)
@pytest.mark.parametrize("job", [JOB, "archive_revisions"])
def test_the_growth_sensors_run_is_named_and_never_outlives_an_edit(located, instance, etalon, job):
    write_operations(located, NIGHTLY.replace("shards: 0", "shards: 0-1"))
    config = run_config(find_operation(located.properties, "nightly").parameters) | {"shards": [0]}
    assert execute(job, instance, config, tags={OPERATION_TAG: "nightly"}).success
    assert journal(located)[0]["operation_name"] == "nightly"

    later = located.add_etalon(6, shard=0)
    write_operations(located, KEEPING_MORE.replace("shards: 0", "shards: 1"))
    stale = execute(job, instance, config, tags={OPERATION_TAG: "nightly"})
    assert "differs from it in keep_single_period, shards" in failure_of(instance, stale.run_id)
    assert len(located.live_revisions(later)) == 6


@pytest.mark.slow
def test_a_night_that_is_refused_before_planning_is_in_the_journal_unless_it_is_dry(
    located, instance, etalon
):
    archive(located)
    job = definitions().resolve_job_def(JOB)

    def refused(config):
        return failure_of(
            instance, job.execute_in_process(config, instance=instance, raise_on_error=False).run_id
        )

    messages = [refused({"keep_days": -1})]
    write_operations(located, NIGHTLY.replace("growth_revisions", "dry_run: yes\n    growth_revisions"))
    refused({"keep_days": -1})
    write_operations(located, NIGHTLY.replace("shards", "shrads"))
    messages.append(refused({}))
    refused({"dry_run": True})

    assert "shrads" in messages[1]
    rows = [(each["operation_name"], each["exit_message"]) for each in journal(located)[1:]]
    assert rows == [("nightly", message) for message in messages]
