"""What was asked for while truncate was off never deletes."""

import pytest

from archive_pipeline_tests.defs.runs import (
    add_backfill,
    enqueue,
    execute,
    failure_of,
    materialize_range,
    re_execute,
    tick,
)
from archive_pipeline_tests.support.engine import EAGER, journal

JOB = "archive_revisions"
ONE_PASS = EAGER | {"shards": 0, "archive_relations": False, "archive_classifications": False}


def switch_on(store, **more):
    store.configure(extra={"data.truncate": True, **more})


@pytest.mark.slow
def test_re_executing_deletes_only_if_the_first_run_did(located, instance):
    archived = execute(JOB, instance, ONE_PASS).run_id
    etalon = located.add_etalon(5, shard=0)
    switch_on(located)

    refused = re_execute(instance, archived)
    assert "repeats a run that did not delete" in failure_of(instance, refused)
    assert "repeats a run that did not delete" in journal(located)[-1]["exit_message"]
    assert "repeats a run that did not delete" in failure_of(instance, re_execute(instance, refused))
    assert len(located.live_revisions(etalon)) == 5

    deleted = execute(JOB, instance, ONE_PASS).run_id
    later = located.add_etalon(5, shard=0)
    re_execute(instance, deleted)
    assert located.live_revisions(etalon) == located.live_revisions(later) == [5]


@pytest.mark.slow
def test_a_run_that_was_queued_before_the_switch_is_refused_unless_it_is_dry(located, instance):
    original = located.snapshot()
    tick("archive_limits", instance)
    real, dry = enqueue(JOB, instance, ONE_PASS), enqueue(JOB, instance, ONE_PASS | {"dry_run": True})
    switch_on(located)
    tick("archive_limits", instance)

    assert "when this was launched" in failure_of(instance, real())
    assert instance.get_run_by_id(dry()).is_success
    assert located.snapshot() == original


@pytest.mark.slow
def test_a_backfill_never_deletes_if_the_switch_came_before_its_first_run(located, instance):
    original = located.snapshot()
    tick("archive_partitions", instance)
    run = add_backfill(instance, "early", {"record_archive": ["person|0"]}, {"record_archive": EAGER})
    switch_on(located)
    tick("archive_limits", instance)

    assert "when this was launched" in failure_of(instance, run("person|0", "record_archive"))
    assert located.snapshot() == original
    late = add_backfill(instance, "late", {"record_archive": ["person|0"]}, {"record_archive": EAGER})
    assert instance.get_run_by_id(late("person|0", "record_archive")).is_success


@pytest.mark.slow
def test_another_edit_of_the_file_does_not_stop_a_queued_run(located, instance):
    switch_on(located)
    tick("archive_limits", instance)
    queued = enqueue(JOB, instance, ONE_PASS)
    switch_on(located, **{"data.threads": 2})
    assert instance.get_run_by_id(queued()).is_success

    # No tick sees that truncate was off when the next one was launched.
    tick("archive_limits", instance)
    located.configure(extra={"data.truncate": False, "data.threads": 2})
    queued = enqueue(JOB, instance, ONE_PASS)
    switch_on(located, **{"data.threads": 2})
    assert "when this was launched" in failure_of(instance, queued())


@pytest.mark.shards(4)
@pytest.mark.slow
def test_a_backfill_that_began_by_archiving_never_deletes_nor_does_its_re_execution(located, instance):
    def run(registry, backfill, repeats=None):
        tags = {"dagster/backfill": backfill} | ({"dagster/root_backfill_id": repeats} if repeats else {})
        configs = {"record_archive": EAGER}
        return materialize_range(instance, f"{registry}|0", f"{registry}|3", configs, configs, tags)

    tick("archive_partitions", instance)
    run("person", "first")
    switch_on(located)
    before = located.snapshot()

    assert "when this was launched" in failure_of(instance, run("org", "first"))
    assert "repeats a run" in failure_of(instance, run("org", "second", repeats="first"))
    assert located.snapshot() == before
    assert instance.get_run_by_id(run("org", "third")).is_success
    assert instance.get_run_by_id(run("org", "fourth", repeats="third")).is_success
