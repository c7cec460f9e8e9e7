import signal
from importlib.resources import files

import pytest
from dagster import DagsterInstance, DagsterRunStatus

from archive_pipeline.session.session import this_user
from archive_pipeline_tests.defs.runs import archived_partitions, materialized, write_operations
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.waiting import wait_until

EAGER = ("--keep-single-period", "1", "--keep-multi-period", "1")


@pytest.fixture
def home(tmp_path):
    (tmp_path / "dagster.yaml").write_bytes((files("archive_pipeline.defs") / "dagster.yaml").read_bytes())
    return tmp_path


@pytest.mark.slow
def test_it_archives_with_no_set_up_and_leaves_no_file(store, tmp_path):
    original, reads = store.snapshot(), store.reads()
    store.configure("other")

    result = store.cli(
        "run", *EAGER, "--reason", "ticket 7", env={"HOME": tmp_path, "TMPDIR": tmp_path}, expect=0
    )

    store.assert_conserved(original)
    assert store.reads() == reads
    (execution,) = journal(store)
    assert execution["moved"] == len(store.archived_rows()) > 0
    assert (execution["launched_by"], execution["reason"]) == (this_user(), "ticket 7")
    assert "person" in result.stdout
    assert "COMPLETED" in result.stdout
    first, *others = result.stderr.splitlines()
    assert first.startswith("Disk needed") and all("ETA" in line for line in others)
    assert not list(tmp_path.iterdir())
    assert list(store.directory.iterdir()) == [store.properties]


@pytest.mark.shards(4)
@pytest.mark.slow
def test_a_named_operation_with_flags_over_it_is_recorded_on_the_instance(store, home):
    store.configure()
    write_operations(store, "operations:\n  people:\n    registries: person\n    shards: 0\n    vacuum: no")
    shard = next(each.shard for each in store.etalons() if each.name == "person" and each.shard)

    arguments = ("run", "--operation", "people", "--shards", shard, *EAGER, "--json")
    report = store.cli(*arguments, env={"DAGSTER_HOME": home}, expect=0).json

    assert archived_partitions(store) == {("person", shard)}
    assert report["totals"]["moved"] == len(store.archived_rows())
    with DagsterInstance.from_config(str(home)) as instance:
        (run,) = instance.get_runs()
        assert (run.job_name, run.is_success) == ("archive_revisions", True)
        assert run.tags["archive_pipeline/operation"] == "people"
        assert run.run_config["vacuum"] is False
        assert ("record_archive", f"person|{shard}") in materialized(instance, run.run_id)
    assert (journal(store)[0]["dagster_run_id"], journal(store)[0]["operation_name"]) == (
        run.run_id,
        "people",
    )


@pytest.mark.slow
@pytest.mark.shards(4)
@pytest.mark.parametrize(
    ("arguments", "environment", "message"),
    [
        (["--registries", "persn"], {}, "Did you mean person?"),
        (["--shards", ""], {}, "shards: it is empty"),
        (["--operation", "nightly"], {}, "No operation 'nightly'"),
        ([], {"DAGSTER_HOME": "nowhere"}, "not a directory"),
    ],
)
def test_a_refusal_is_a_message_status_2_and_one_row_of_the_journal(store, arguments, environment, message):
    store.configure()
    archive(store, keep_single_period=1000, keep_multi_period=1000)
    result = store.cli("run", *EAGER, *arguments, env=environment, expect=2)
    assert message in result.stderr
    assert len(result.output.splitlines()) <= 2
    assert not store.archived_rows()
    _, refused = journal(store)
    assert message in refused["exit_message"]
    assert refused["operation_name"] == ("nightly" if "--operation" in arguments else None)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_stops_it_cleanly_with_a_report(store, home, number):
    original = store.snapshot()
    store.configure()
    slow = ("--max-revisions-per-second", "5", "--json")
    command = store.start_cli("run", *EAGER, *slow, env={"DAGSTER_HOME": home})
    wait_until(store.archived_rows)

    command.send_signal(number)
    report = command.finish(expect=128 + number).json

    assert report["status"] == "STOPPED"
    assert report["totals"]["moved"] == len(store.archived_rows())
    assert [each["status"] for each in journal(store)] == ["STOPPED"]
    store.assert_conserved(original)
    with DagsterInstance.from_config(str(home)) as instance:
        assert instance.get_runs()[0].status is DagsterRunStatus.CANCELED
