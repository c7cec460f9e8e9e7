from concurrent.futures import ThreadPoolExecutor

import pytest
from dagster import RunsFilter

from archive_pipeline.defs.names import WAITING_TAG
from archive_pipeline_tests.defs.runs import execute, failure_of, output_of, tick, write_operations
from archive_pipeline_tests.defs.test_sensors import GROWING, grow
from archive_pipeline_tests.support.engine import EAGER
from archive_pipeline_tests.support.pausing import pause_of
from archive_pipeline_tests.support.waiting import wait_until


@pytest.mark.slow
@pytest.mark.shards(4)
def test_the_jobs_switch_runs_and_sensors_off_and_on(located, instance):
    write_operations(located, GROWING)
    grow(located, 2, 21)
    assert "in the past" in failure_of(instance, execute("pause", instance, {"until": "2020-01-01"}).run_id)

    paused = execute("pause", instance, {"until": "2099-01-03 09:00 Europe/Moscow", "reason": "month\nend"})
    assert "until 2099-01-03 09:00 UTC+03:00" in output_of(instance, paused.run_id)["result"].value
    assert (pause_of(located).paused_by, pause_of(located).reason) == ("Dagster UI", "month\nend")
    for sensor in ("archive_growth", "archive_partitions"):
        assert "Reason: month end" in tick(sensor, instance).skip_message
    waited = execute("archive_revisions", instance, EAGER | {"max_minutes": 0.001})
    said = "\n".join(entry.message for entry in instance.all_logs(waited.run_id))
    assert "Waiting: all operations are paused" in said and "STOPPED" in said
    assert not located.archived_rows()

    def causes():
        return [
            run.tags.get(WAITING_TAG) for run in instance.get_runs(RunsFilter(job_name="forecast_archive"))
        ]

    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(execute, "forecast_archive", instance)
        try:
            wait_until(lambda: causes() == ["pause"], "the tag")
        finally:
            assert execute("resume", instance).success
        assert waiting.result().success
    assert causes() == ["-"]
    assert tick("archive_growth", instance).run_requests
