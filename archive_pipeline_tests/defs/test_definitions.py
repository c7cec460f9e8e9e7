import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest
from dagster import (
    AssetKey,
    DagsterInvalidConfigError,
    DefaultScheduleStatus,
    DefaultSensorStatus,
    Definitions,
    build_schedule_context,
    validate_run_config,
)

from archive_pipeline.defs.definitions import definitions
from archive_pipeline.defs.names import CELERY_VARIABLE, OPERATION_TAG, PURPOSE_TAG
from archive_pipeline.errors import Refusal
from archive_pipeline.operations.restore.options import RestoreOptions
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline_tests.defs.runs import archived_partitions, execute, failure_of, tick, write_operations
from archive_pipeline_tests.support.commands import clean_environment

ROOT = Path(__file__).parents[2]
NIGHTLY = """
operations:
  people-nightly:
    cron: "0 1 * * *"
    timezone: Europe/Moscow
    parameters: {registries: person, keep_single_period: 1, keep_multi_period: 1, shards: 0-1}
"""


def test_with_no_configuration_the_definitions_load_and_every_sensor_is_quiet(instance):
    defs = definitions()
    Definitions.validate_loadable(defs)
    off = [each.name for each in defs.sensors if each.default_status is DefaultSensorStatus.STOPPED]
    assert off == ["archive_growth"]
    for sensor in defs.sensors:
        result = tick(sensor.name, instance)
        assert result.skip_message
        assert not result.run_requests


def test_the_jobs_that_cannot_be_undone_say_so_first_and_have_a_filter(tmp_path):
    (tmp_path / "operations.yaml").write_text(
        NIGHTLY + "  old: {job: purge, erase_for_good: history of wiped records, cron: '@daily'}"
    )
    defs = definitions()
    erasing = {"purge_archive", "expire_archive", "operation_old"}

    def warned(words):
        return {each.name for each in (*defs.jobs, *defs.schedules) if each.description.startswith(words)}

    assert warned("CAN'T BE UNDONE.") == {*erasing, "operation_old_schedule"}
    archiving = {"archive_revisions", "operation_people_nightly", "operation_people_nightly_schedule"}
    assert warned("Can't be undone while data.truncate is on.") == archiving
    tagged = {each.name for each in (*defs.jobs, *defs.schedules) if each.tags[PURPOSE_TAG] == "erase"}
    assert tagged == {*erasing, "operation_old_schedule"}
    assert {job.name for job in defs.jobs if job.tags.get("archive/undo") == "never"} == erasing
    directory = defs.resolve_asset_graph().get(AssetKey("archive_jobs")).description
    [selection] = re.findall(r"\[erase]\(\.\./jobs\?selection=(.*?)\)", directory)
    assert set(unquote(selection).split(" or ")) == {f'name:"{name}"' for name in erasing}


def test_the_run_config_is_the_operation_parameters():
    fields = definitions().resolve_job_def("archive_revisions").run_config_schema.config_type.fields
    assert set(fields) == set(Parameters.model_fields)
    for name, parameter in Parameters.model_fields.items():
        assert parameter.description in fields[name].description
        assert (parameter.title or "") in fields[name].description
        assert (
            name in ("shards", "registries", "classifiers") or fields[name].default_value == parameter.default
        )


def test_a_commands_run_config_is_its_options():
    fields = definitions().resolve_job_def("restore_revisions").run_config_schema.config_type.fields
    assert list(fields) == [*(option.name for option in RestoreOptions.declared()), "reason"]
    assert all(option.description in fields[option.name].description for option in RestoreOptions.declared())
    assert fields["revision_block_size"].description.startswith("Размер блока ревизий данных. ")


@pytest.mark.parametrize(
    ("job", "config"),
    [
        ("archive_revisions", {"window": {"env": "PATH"}}),
        ("archive_revisions", {"dry_run": None}),
        ("restore_revisions", {"reason": {"env": "PATH"}}),
        ("restore_revisions", {"hold": None}),
    ],
)
def test_run_config_takes_nothing_from_the_environment_and_no_emptied_switch(job, config):
    with pytest.raises(DagsterInvalidConfigError, match=next(iter(config))):
        validate_run_config(definitions().resolve_job_def(job), config)


@pytest.mark.slow
def test_dg_checks_the_definitions_of_the_checkout(tmp_path):
    (tmp_path / "dagster.yaml").write_text("telemetry: {enabled: false}")
    environment = clean_environment({"DAGSTER_HOME": tmp_path, "HOME": tmp_path})

    def check(**variables):
        command = ["dg", "check", "defs"]
        return subprocess.run(command, cwd=ROOT, env=environment | variables, capture_output=True, text=True)

    passed = check()
    assert passed.returncode == 0, passed.stdout + passed.stderr
    failed = check(**{CELERY_VARIABLE: "no-redis"})
    assert failed.returncode == 1
    assert CELERY_VARIABLE in failed.stdout + failed.stderr


@pytest.mark.slow
def test_neither_the_command_line_nor_the_definitions_import_what_they_can_do_without():
    script = """
import sys
import archive_pipeline.cli.app, archive_pipeline.defs.in_process
assert not {"archive_pipeline.defs.assets.archive", "archive_pipeline.defs.sensors"} & set(sys.modules)
sys.modules.update(dict.fromkeys(["celery", "dagster_celery", "redis"]))
import archive_pipeline.defs.definitions
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_broker_that_is_no_redis_is_refused_without_quoting_it(monkeypatch):
    monkeypatch.setenv(CELERY_VARIABLE, "amqp://user:hunter2@127.0.0.1")
    with pytest.raises(Refusal, match=CELERY_VARIABLE) as refusal:
        definitions()
    assert "hunter2" not in str(refusal.value)


@pytest.mark.slow
@pytest.mark.shards(4)
def test_a_named_operation_is_a_job_whose_run_config_overrides_its_parameters(located, instance):
    write_operations(located, NIGHTLY)
    result = execute("operation_people_nightly", instance, {"shards": "1-3"})
    people = {(each.name, each.shard) for each in located.etalons() if each.name == "person" and each.shard}
    assert archived_partitions(located) == people
    assert result.dagster_run.tags[OPERATION_TAG] == "people-nightly"


def test_a_schedule_starts_off_and_skips_while_its_operation_runs(located, instance):
    write_operations(located, NIGHTLY)
    repository = definitions().get_repository_def()
    (schedule,) = repository.schedule_defs
    assert schedule.default_status is DefaultScheduleStatus.STOPPED
    assert (schedule.cron_schedule, schedule.execution_timezone) == ("0 1 * * *", "Europe/Moscow")
    context = build_schedule_context(instance, repository_def=repository)

    (request,) = schedule.evaluate_tick(context).run_requests

    job = repository.get_job(schedule.job_name)
    run = instance.create_run_for_job(job, run_config=request.run_config, tags=job.run_tags)
    skipped = schedule.evaluate_tick(context)
    assert not skipped.run_requests
    assert skipped.skip_message == f"people-nightly is still running, as run {run.run_id}."


@pytest.mark.parametrize(
    "cron", ["@midnight", "@annually", "0 1 L * *", "0 1 ? * sat#1", "0 1 * jan mon-sun"]
)
def test_dagster_takes_every_form_of_cron_that_the_file_does(tmp_path, cron):
    (tmp_path / "operations.yaml").write_text(f"operations:\n  nightly:\n    cron: '{cron}'")
    assert len(definitions().schedules) == 1


def test_a_mistake_in_the_file_is_one_failed_run_that_names_the_operation_and_the_key(located, instance):
    write_operations(located, NIGHTLY.replace("keep_single_period", "keep_singel_period"))
    first = tick("archive_operations_file", instance)
    assert len(first.run_requests) == 1
    assert not tick("archive_operations_file", instance, first.cursor).run_requests

    message = failure_of(instance, execute("check_operations_file", instance).run_id)
    assert "'people-nightly'" in message
    assert "keep_singel_period" in message

    write_operations(located, NIGHTLY.replace("0-1", "0"))
    assert execute("check_operations_file", instance).success
