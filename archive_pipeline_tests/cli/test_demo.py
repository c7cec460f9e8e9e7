import json
import signal
from contextlib import suppress
from pathlib import Path

import pytest
import typer
from psycopg import sql

from archive_pipeline.cli.commands.demo import show_outcome
from archive_pipeline.cli.output import Output
from archive_pipeline.demo.installation import install
from archive_pipeline.demo.sandbox import Sandbox
from archive_pipeline.demo.store import Recipe
from archive_pipeline.demo.story import archive_and_compare
from archive_pipeline.execution.operations_file import load_operations
from archive_pipeline.kinds import Kind
from archive_pipeline.session.observer import Observer
from archive_pipeline_tests.support.commands import run_cli
from archive_pipeline_tests.support.waiting import wait_until

SMALL = Recipe(etalons=12, revisions=30, payloads="attributes")


@pytest.fixture
def machine(cleanup):
    """An empty directory that the server's user can enter, to serve as home and for temporary files."""
    sandbox = Sandbox()
    cleanup.callback(sandbox.close)
    directory = sandbox.directory / "machine"
    directory.mkdir()
    directory.chmod(0o755)
    return directory


def processes_in(directory):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            found.append(path.read_text(errors="replace"))
    return [command for command in found if str(directory) in command]


@pytest.mark.slow
def test_it_archives_and_freezes_with_no_read_changed_and_leaves_the_machine_alone(machine, tmp_path, server):
    (tmp_path / "backend.properties").write_text("org.unidata.mdm.data.nodes=unusable\n")
    real_deployment = {
        "DAGSTER_HOME": tmp_path,
        "ARCHIVE_PIPELINE_PROPERTIES": tmp_path / "backend.properties",
        "ARCHIVE_PIPELINE_POSTGRES_BIN": server.programs,
        "PGSSLMODE": "require",
        "PGSERVICE": "production",
        "PGOPTIONS": "-c default_transaction_read_only=on",
    }
    environment = real_deployment | {"HOME": machine, "TMPDIR": machine}

    shown = run_cli("demo", "--json", env=environment, cwd=tmp_path, expect=0)

    outcome = shown.json
    before, after, moved = outcome["before"], outcome["after"], outcome["totals"]["moved"]
    assert (outcome["status"], outcome["etalons_changed"]) == ("COMPLETED", [])
    assert after["archived_revisions"] == moved == before["live_revisions"] - after["live_revisions"]
    assert 0 < after["live_bytes"] < before["live_bytes"] / 2
    archived = outcome["archived"]
    assert (archived["frozen_revisions"], after["frozen_revisions"]) == (0, moved)
    assert 0 < after["cold_bytes"] < archived["archive_bytes"] / 10
    assert 0 < after["archive_bytes"] < archived["archive_bytes"] / 10
    for stage in (before, archived, after):
        assert stage["total_bytes"] == stage["live_bytes"] + stage["archive_bytes"] + stage["cold_bytes"]
    assert after["total_bytes"] < before["total_bytes"] / 3
    assert outcome["restored_exactly"]
    assert {partition["kind"] for partition in outcome["partitions"]} == set(Kind)
    assert outcome["reads_compared"] > outcome["etalons_compared"] == outcome["totals"]["etalons"]
    assert f"Compared {outcome['reads_compared']:,} reads" in shown.stderr
    assert "after a rewrite" in shown.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["backend.properties"]
    assert (list(machine.iterdir()), processes_in(machine)) == ([], [])


@pytest.mark.parametrize(("stage", "number"), [("Generating", signal.SIGTERM), ("Archiving", signal.SIGINT)])
@pytest.mark.slow
def test_an_interruption_leaves_nothing(machine, start_cli, stage, number):
    demo = start_cli("demo", env={"TMPDIR": machine})
    wait_until(lambda: stage in demo.printed("stdout") + demo.printed(), stage, timeout=200)
    assert processes_in(machine)

    demo.send_signal(number)

    assert "Traceback" not in demo.finish(expect=130).output
    assert (list(machine.iterdir()), processes_in(machine)) == ([], [])


@pytest.mark.slow
def test_a_changed_read_and_a_lost_revision_fail_it(make_server, capsys):
    installation = install(make_server(), SMALL)
    loss = sql.SQL(
        "DELETE FROM {vistory} WHERE id = (SELECT id FROM {vistory} ORDER BY revision DESC LIMIT 1)"
    ).format(**installation.store.tables(Kind.RECORD))

    class Saboteur(Observer):
        def notice(self, text):
            if text.startswith("Rewriting"):
                with installation.store.nodes[0].connect() as connection:
                    connection.execute(loss)

    outcome = archive_and_compare(installation, Saboteur())
    with pytest.raises(typer.Exit) as ended:
        show_outcome(Output(as_json=True), outcome)

    shown = capsys.readouterr()
    assert (ended.value.exit_code, json.loads(shown.out)["status"]) == (1, "FAILED")
    assert "Reads changed for 1 of 36 etalons" in shown.err
    assert f"now hold {outcome.before.live_revisions - 1:,}" in shown.err
    assert "all the same" not in shown.err


@pytest.mark.slow
def test_a_payload_that_differs_after_the_restore_fails_it(make_server):
    installation = install(make_server(), SMALL)
    change = sql.SQL("UPDATE {vistory} SET data_b = '' WHERE id = (SELECT id FROM {vistory} LIMIT 1)")

    class Saboteur(Observer):
        def notice(self, text):
            if text.startswith("Restoring"):
                with installation.store.nodes[0].connect() as connection:
                    connection.execute(change.format(**installation.store.tables(Kind.RELATION)))

    [fault] = archive_and_compare(installation, Saboteur()).faults
    assert fault.startswith("After the restore, the live revisions are not")


def test_the_operations_offered_in_the_ui_load(make_server):
    operations = load_operations(install(make_server(), SMALL).properties)
    assert operations["nightly"].cron
    assert set(operations["persons"].parameters.registries) < set(SMALL.registry_names)


def test_a_port_without_the_ui_is_refused():
    assert "needs --ui" in run_cli("demo", "--port", "3000", expect=2).stderr
