"""Dagster's jobs and backfills take an omitted keep_days from data.keep.days, as the commands do."""

import pytest

from archive_pipeline_tests.defs.runs import execute, failure_of, materialize_range, tick, write_operations
from archive_pipeline_tests.support.engine import EAGER, journal

ONE_PASS = EAGER | {"shards": 0, "archive_relations": False, "archive_classifications": False}


@pytest.fixture
def etalon(located):
    located.configure(extra={"data.keep.days": None})
    return located.add_etalon(4, name="person", shard=0)


@pytest.mark.slow
@pytest.mark.parametrize("job", ["archive_revisions", "operation_nightly"])
def test_a_job_keeps_30_days_and_says_how_to_archive_the_rest(located, instance, etalon, job):
    write_operations(located, "operations:\n  nightly: {}\n")
    run_id = execute(job, instance, ONE_PASS).run_id
    said = "\n".join(entry.message for entry in instance.all_logs(run_id))
    assert "3 revisions stay only because keep_days is 30" in said
    assert "set `keep_days: 0`" in said
    assert not located.archived_revisions(etalon)


@pytest.mark.slow
def test_a_backfill_falls_back_on_it_unless_an_unfinished_one_had_more(located, instance, etalon):
    def backfill(config):
        configs, tags = {"record_archive": EAGER | config}, {"dagster/backfill": "some"}
        return materialize_range(instance, "person|0", "person|0", ["record_archive"], configs, tags)

    tick("archive_partitions", instance)
    backfill({"keep_days": 90, "max_minutes": 1e-9})
    assert "does not set keep_days, so it would use 30" in failure_of(instance, backfill({"keep_days": None}))

    located.configure(extra={"data.keep.days": 90})
    assert instance.get_run_by_id(backfill({})).is_success
    assert journal(located)[-1]["parameters"]["keep_days"] == 90
    assert not located.archived_revisions(etalon)
