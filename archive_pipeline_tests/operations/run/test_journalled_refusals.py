"""A refused operation leaves a row in this store's journal, and nothing else anywhere."""

from dataclasses import replace

import pytest

from archive_pipeline.demo.sandbox import free_port
from archive_pipeline.errors import Refusal
from archive_pipeline.journal.executions import Launch
from archive_pipeline.operations.run.plan import journal_refusal, start_operation
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.factory import built_once
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.released import released_cli

NIGHTLY = Launch("schedule", "a-run", operation="nightly")


@pytest.fixture
@built_once
def used(make_store):
    store = make_store()
    store.configure("other")
    archive(store, shards=0)
    return store


def refuse(store, cause, **parameters):
    with Session(store.properties) as session, pytest.raises(Refusal, match=cause) as refusal:
        start_operation(session, Parameters.parse(parameters), NIGHTLY)
    return str(refusal.value)


def test_a_refused_night_is_a_failed_execution_with_its_cause(used):
    message = refuse(used, "Did you mean person", registries="persn", operation_id="night")

    _, row = journal(used)
    assert (row["status"], row["exit_code"], row["exit_message"]) == ("FAILED", "REFUSED", message)
    assert (row["operation_id"], row["operation_name"], row["dagster_run_id"]) == (
        "night",
        "nightly",
        "a-run",
    )
    assert (row["mode"], row["parameters"]["registries"], row["resume_key"]) == ("archive", ["persn"], None)
    assert row["end_time"]


def test_a_store_that_turns_us_away_is_journalled_without_the_password(used):
    wrong = replace(used.nodes[0], password="not-the-password")
    used.configure("other", live=[wrong])
    refuse(used, "authentication failed")
    _, row = journal(used)
    assert row["exit_code"] == "REFUSED" and wrong.password not in str(row)


def test_a_refused_dry_run_is_not_journalled(used):
    refuse(used, "persn", registries="persn", dry_run=True)
    with Session(used.properties) as session:
        journal_refusal(session, NIGHTLY, {"dry_run": "yes", "shards": "x"}, Refusal("shards"))
    assert len(journal(used)) == 1


def test_a_copy_of_the_store_leaves_the_originals_journal_alone(used, make_store):
    copy = make_store()
    copy.configure(used.archive_nodes)
    refuse(copy, "belongs to the store")
    assert len(journal(used)) == 1


@pytest.mark.parametrize("trouble", ["unreachable", "read-only"])
def test_trouble_with_the_journal_does_not_hide_the_refusal(used, trouble):
    if trouble == "unreachable":
        used.configure("other", archive_via=[replace(used.archive_nodes[0], port=free_port())])
    else:
        used.query(f"ALTER DATABASE {used.archive_nodes[0].name} SET default_transaction_read_only = on")
    refuse(used, "Did you mean person", registries="persn")
    assert len(journal(used)) == 1


def test_parameters_that_postgres_cannot_store_are_journalled_as_text(used):
    given = {
        "registries": ["a\0b", "\ud800"],
        "max_minutes": float("nan"),
        "operation_id": "",
        "dry_run": "?",
    }
    with Session(used.properties) as session:
        journal_refusal(session, NIGHTLY, given, Refusal("No a\0b."))

    _, row = journal(used)
    assert row["parameters"] == given | {"registries": [r"a\x00b", r"\ud800"], "max_minutes": "nan"}
    assert row["exit_message"] == r"No a\x00b." and row["operation_id"]


@pytest.mark.slow
@pytest.mark.shards(4)
def test_a_journal_of_version_1_takes_the_refusal_and_is_not_migrated(store):
    store.configure("live")
    released_cli(store, "run", "--shards", 0)

    refuse(store, "persn", registries="persn")

    assert store.value(f"SELECT format_version FROM {ARCHIVE_DATA_SCHEMA}.archive_marker") == 1
    assert "operation_name" not in journal(store)[-1]
    for _ in ("version 1", "migrated"):
        with Session(store.properties) as session:
            [refused] = session.archive.journal.executions(10, operation_name="nightly")
        assert (refused.exit_code, refused.operation_name) == ("REFUSED", "nightly")
        archive(store, shards=0)
