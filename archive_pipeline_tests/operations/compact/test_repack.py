"""pg_repack beside the platform and beside archiving."""

from pathlib import Path

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.operations.compact import compact as plan
from archive_pipeline_tests.support.engine import Background, archive, journal
from archive_pipeline_tests.support.fitting import Listener, compact
from archive_pipeline_tests.support.waiting import wait_until

pytestmark = pytest.mark.system_programs

LEFTOVERS = """SELECT tgname FROM pg_trigger WHERE tgname = 'repack_trigger'
               UNION ALL SELECT relname FROM pg_class WHERE relname ~ '^(log|table|pk)_[0-9]+$'"""


def old_transaction(store):
    """pg_repack waits for it after the copy, with its trigger in place."""
    transaction = store.begin()
    transaction.execute("record", 0, "SELECT")
    return transaction


def test_the_platform_writes_meanwhile_and_archiving_waits(make_thinned, cleanup):
    store = make_thinned(repack=True)
    etalon, listener, compactions = store.etalons()[0], Listener(), []
    old = old_transaction(store)

    def start_compacting(_):
        compactions.append(cleanup.enter_context(Background(compact, store, observer=listener)))
        wait_until(lambda: listener.heard("older transactions"))

    def archive_once_compacting(store, after_start):
        return archive(store, after_start=lambda session: (start_compacting(session), after_start(session)))

    archiving = cleanup.enter_context(Background(archive_once_compacting, store))
    wait_until(lambda: archiving.session)
    appended = store.append(etalon)
    with pytest.raises(Refusal, match=r"repack"):
        archive(store)
    assert not archiving.done()
    old.rollback()

    assert compactions[0].report().returned > 0
    assert archiving.report().status == "COMPLETED"
    assert store.live_revisions(etalon) == [appended]
    assert not store.query(LEFTOVERS)


def test_ctrl_c_leaves_no_trigger_and_no_command_line_has_the_password(make_thinned):
    store = make_thinned(repack=True)
    rows = store.live_rows()
    old_transaction(store)
    command = store.start_cli("compact", "--json")
    wait_until(lambda: "older transactions" in command.printed())
    assert store.query(LEFTOVERS)
    [child] = Path(f"/proc/{command.pid}/task/{command.pid}/children").read_text().split()
    arguments = Path(f"/proc/{child}/cmdline").read_text()
    assert "--no-kill-backend" in arguments and store.nodes[0].password not in arguments

    command.interrupt()

    assert command.finish(expect=130).json["status"] == journal(store)[-1]["status"] == "STOPPED"
    assert not store.query(LEFTOVERS)
    assert store.live_rows() == rows


@pytest.mark.parametrize("stopped", [False, True])
def test_the_trigger_goes_even_if_the_table_is_busy_at_the_end(make_thinned, cleanup, stopped):
    store = make_thinned(repack=True)
    old, listener = old_transaction(store), Listener()
    compaction = cleanup.enter_context(Background(compact, store, observer=listener))
    wait_until(lambda: listener.heard("older transactions"))
    reader = store.begin()
    reader.execute("record", 0, "SELECT FROM {vistory} LIMIT 1")
    compaction.stop() if stopped else old.rollback()

    wait_until(lambda: listener.heard("Removing pg_repack's trigger"))
    # It would queue for good behind a lock request with no timeout.
    store.query_shards("SET lock_timeout = '20s'; SELECT FROM {vistory} LIMIT 1")
    reader.commit()

    report = compaction.report()
    assert (report.status, report.returned) == ("STOPPED" if stopped else "COMPLETED", 0), report.message
    assert journal(store)[-1]["status"] == report.status
    assert not store.query(LEFTOVERS)


def test_each_obstacle_is_named(make_thinned, make_pgbouncer, monkeypatch):
    store = make_thinned(repack=True)

    def note():
        compaction = compact(store)
        assert not compaction.rewrites
        return compaction.all_notes[0]

    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        assert "not on this host's PATH" in note()
        patch.setattr(plan, "client_version", lambda: "0.9")
        assert "its program is version 0.9" in note()
    store.configure("truncate", user=store.create_user("GRANT pg_read_all_data TO {user}"))
    assert "needs a superuser" in note()
    store.configure("truncate", live=[make_pgbouncer(store.nodes[0]).database])
    assert "needs a direct connection" in note()
    spaced = {"user": f"{store.nodes[0].name} dba", "password": "secret"}
    store.query(f"""CREATE ROLE "{spaced["user"]}" SUPERUSER LOGIN PASSWORD 'secret'""")
    store.configure("truncate", user=spaced)
    assert "can't take the space" in note()
    store.configure("truncate")
    store.query_nodes("ALTER TABLE {vistory} ALTER revision DROP NOT NULL")
    assert "no primary key" in note()
    store.query_shards(
        "CREATE TRIGGER repack_trigger AFTER DELETE ON {vistory} EXECUTE FUNCTION repack.repack_trigger()"
    )
    store.query(note().partition("remove it with: ")[2])
    assert not store.query(LEFTOVERS)
