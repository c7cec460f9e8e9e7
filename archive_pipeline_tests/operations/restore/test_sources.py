"""Restoring by operation ids, by a named operation and a date, and by backfill."""

from datetime import datetime

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.operations.restore.options import RestoreOptions
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.history import in_archive, restore


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"operation_id": []}, "operation_id: it is empty"),
        ({"operation_id": ["a", None]}, "operation_id: it is empty"),
        ({"operation_id": 7}, "in quotes"),
        ({"operation": None, "shards": 1}, "operation: it is empty"),
        ({"operation": ["a", "b"]}, "one name"),
        ({"backfill": " "}, "backfill: it is empty"),
        ({"since": "2026-03-01"}, "requires the name"),
        ({"operation": "a", "since": None}, "not a date"),
        ({"operation": "a", "since": 2026}, "not a date"),
        ({"backfill": "a", "all": True}, "no other selector"),
    ],
)
def test_an_empty_or_unclear_selector_is_refused(values, words):
    with pytest.raises(Refusal, match=words):
        RestoreOptions.parse(values)


@pytest.mark.slow
def test_each_selector_takes_exactly_its_executions_though_they_share_an_id(make_store):
    store = with_cold_tier(make_store(etalons=0, shards=1, classifier_schema=None))
    executions = [
        ("shared", "nightly", "schedule nightly"),
        ("shared", "nightly", "schedule nightly"),
        ("shared", None, "backfill abc"),
        ("a,b", None, "Dagster re-execution of run2"),
        ("a", "nightly", "schedule nightly"),
        ("b", None, "backfill xyz"),
    ]
    change = "UPDATE {schema}.batch_job_execution SET %s WHERE job_execution_id = %%s"
    for number, (id, name, launched_by) in enumerate(executions):
        # Each archives its own power of two, so a total shows which were selected.
        store.add_etalon(2**number + 1)
        archive(store, operation_id=id)
        in_archive(
            store,
            change % "operation_name = %s, launched_by = %s, dagster_run_id = %s",
            [name, launched_by, f"run{number}", number + 1],
        )
    second = datetime.fromisoformat(journal(store)[1]["start_time"]).isoformat(timespec="seconds")
    in_archive(store, change % "start_time = start_time - interval '1 day'", [1])

    def would_move(**selectors):
        return restore(store, dry_run=True, **selectors).totals.moved

    for is_frozen in (False, True):
        if is_frozen:
            freeze(store)
        assert would_move(operation_id=["a", "b"]) == would_move(operation_id="b, a") == 16 + 32
        assert would_move(operation_id="a,b") == 8
        assert would_move(operation="nightly") == 1 + 2 + 16
        assert would_move(operation="nightly", since=second) == 2 + 16
        assert would_move(backfill="abc,xyz") == 4 + 8 + 32
        assert would_move(backfill="abc", operation_id="shared") == 4

    in_archive(store, change % "mode = 'truncate', operation_id = 'cut'", [6])
    in_archive(store, change % "end_time = end_time + interval '1 hour'", [3])
    in_archive(store, change % "operation_id = 'shared'", [5])
    for selectors, words in [
        ({"operation_id": "a,sharde"}, "Did you mean shared"),
        ({"operation_id": "a,"}, "no operation ''"),
        ({"operation_id": "nightly"}, "name of an operation"),
        ({"operation_id": "cut"}, "cannot be restored"),
        ({"backfill": "xyz"}, "cannot be restored"),
        ({"backfill": "abd"}, "Did you mean abc"),
        ({"operation": "nighly"}, "Did you mean nightly"),
        ({"operation": "nightly", "since": "01.03.2999"}, "has not run since 2999-03-01"),
        ({"operation": "nightly", "backfill": "abc"}, "No execution matches"),
        ({"operation": "nightly"}, "can't be distinguished"),
    ]:
        with pytest.raises(Refusal, match=words):
            restore(store, **selectors)

    in_archive(store, change % "operation_id = 'a'", [5])
    in_archive(store, "DELETE FROM {schema}.batch_job_execution WHERE job_execution_id = 1")
    assert restore(store, operation="nightly", since=second).totals.moved == 2 + 16
    assert len(store.archived_rows()) == 1 + 4 + 8 + 32
    assert journal(store)[-1]["parameters"]["operation"] == "nightly"
