import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psycopg
import pytest

from archive_pipeline.demo.server import EmbeddedPostgres
from archive_pipeline.errors import Failure
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

# A child inherits ignored signals, so the owner resets the two that pytest may be ignoring. A shell starts
# `make test &` with SIGINT ignored, and a Dagster run on the main thread copies that setting to SIGTERM.
OWNER = """
import signal, sys
from archive_pipeline.demo.server import EmbeddedPostgres

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, signal.SIG_DFL)
with EmbeddedPostgres({"fsync": "off"}) as server, server.connect() as connection:
    pids = [pid for (pid,) in connection.execute("SELECT pid FROM pg_stat_activity")]
    postmaster = (server.data_directory / "postmaster.pid").read_text().split()[0]
    try:
        print(server.sandbox.directory, postmaster, *pids, flush=True)
        sys.stdin.readline()
    except KeyboardInterrupt:
        print(connection.execute("SELECT 'still up'").fetchone()[0], flush=True)
        raise
"""


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_it_is_private_and_speaks_utf8(server):
    shown = """SELECT current_setting('listen_addresses'), current_setting('unix_socket_directories'),
                      current_setting('server_encoding')"""
    assert query(server.database(), shown) == [("127.0.0.1", "", "UTF8")]
    assert server.data_directory.stat().st_uid != 0
    assert server.password not in repr(server.database()) + server.sandbox.log()
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        replace(server.database(), password="wrong").connect()


def test_settings_meant_for_other_servers_do_not_apply(server, monkeypatch):
    monkeypatch.setenv("PGSSLMODE", "require")
    monkeypatch.setenv("PGOPTIONS", "-c default_transaction_read_only=on")
    assert query(server.database(), "SHOW transaction_read_only") == [("off",)]


def test_it_comes_back_from_a_crash_on_the_same_port(make_server):
    server = make_server(cluster_name="it's a \\ name")
    database = server.create_database("kept")
    query(database, "CREATE TABLE notes AS SELECT current_setting('cluster_name')")
    server.stop("immediate")
    with pytest.raises(psycopg.OperationalError):
        database.connect()
    server.start()
    assert query(database, "TABLE notes") == [("it's a \\ name",)]
    assert "automatic recovery in progress" in server.sandbox.log()


def test_it_moves_on_when_its_port_was_taken(server):
    second = EmbeddedPostgres()
    second.port = server.port
    with second:
        assert query(second.database(), "SHOW port") != [(str(server.port),)]


def test_a_failed_start_says_why_and_leaves_nothing():
    server = EmbeddedPostgres({"shared_bufers": "1MB"})
    with pytest.raises(Failure, match="shared_bufers"), server:
        pass
    assert not server.sandbox.directory.exists()


@pytest.mark.parametrize(
    ("ending", "ignored_by_pytest"),
    [
        (None, False),
        (signal.SIGINT, False),
        (signal.SIGINT, True),
        (signal.SIGTERM, False),
        (signal.SIGTERM, True),
        (signal.SIGKILL, False),
    ],
)
def test_nothing_outlives_the_owner(ending, ignored_by_pytest, cleanup):
    if ignored_by_pytest:
        cleanup.callback(signal.signal, ending, signal.signal(ending, signal.SIG_IGN))
    with subprocess.Popen(
        [sys.executable, "-c", OWNER],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as owner:
        directory, postmaster, *children = owner.stdout.readline().split()
        assert is_alive(postmaster)
        assert Path(directory).exists()
        if ending:
            os.killpg(owner.pid, ending)
            wait_until(lambda: owner.poll() is not None, "the owner to end")
        last_words, _ = owner.communicate()
    assert last_words == ("still up\n" if ending == signal.SIGINT else "")
    if ending in (None, signal.SIGINT):
        assert not Path(directory).exists()
    wait_until(lambda: not Path(directory).exists(), "the directory to go")
    wait_until(lambda: not any(map(is_alive, [postmaster, *children])), "the server to end")
