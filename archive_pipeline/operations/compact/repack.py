"""Rewriting a partition with pg_repack, while the platform goes on reading and writing it."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile

from archive_pipeline.engine.observer import Observer
from archive_pipeline.errors import Failure
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import DatabaseFailure, Locked, retry
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.stop import Stop
from archive_pipeline.settings.nodes import Node
from archive_pipeline.store.store import LiveShard

_SQL = statements_beside(__file__)
PROGRAM = "pg_repack"
POLL_SECONDS = 0.05

_LOCK_WAIT_SECONDS = 1
_EXIT_WAIT_SECONDS = 10
_WAITING = "NOTICE: Waiting for"
_GAVE_WAY = ("do not cancel", "due to timeout", "due to lock timeout")
_SESSION = {
    # --wait-timeout does not bind its clean-up, and the platform's queries queue behind that wait.
    "lock_timeout": "500ms",
    # One of its connections idles in a transaction for as long as the copy takes.
    "idle_in_transaction_session_timeout": 0,
    "lc_messages": "C",
}


def obstacle(database: Database, shard: LiveShard, client: str | None) -> str | None:
    """Why pg_repack can't rewrite the partition, if it can't."""
    with database.reading() as live:
        [(extension, superuser, pid, keyed, invalid)] = live.rows(_SQL["conditions"], shard.vistory.regclass)
        # A pooler makes up the process id that it tells its clients.
        pooled = pid != live.connection.info.backend_pid
    node = database.node
    # It pastes these into a connection string with no quoting.
    unquotable = re.search(r"[\s'\\]", node.host + node.database + node.user)
    obstacles = {
        f"{node} lacks the extension, which a DBA can add with CREATE EXTENSION pg_repack": not extension,
        "its program is not on this host's PATH": not client,
        f"its program is version {client}, but the extension on {node} is {extension}": client != extension,
        f"it needs a superuser, and {node} is none": not superuser,
        f"it needs a direct connection, and {node} goes through a pooler": pooled,
        f"it can't take the space, quote or backslash in {node}": unquotable,
        "the table has no primary key, and no unique index on NOT NULL columns": not keyed,
        "the table has an invalid index": invalid,
    }
    return next((text for text, applies in obstacles.items() if applies), None)


def has_trigger(database: Database, shard: LiveShard) -> bool:
    with database.reading(stoppable=False) as live:
        return bool(live.value(_SQL["has_trigger"], shard.vistory.regclass))


def clean_up_statement(shard: LiveShard) -> str:
    return _SQL["clean_up"].format(table=shard.vistory.regclass).as_string()


def run_repack(database: Database, shard: LiveShard, stop: Stop, observer: Observer) -> list[str]:
    """Returns its warnings, or raises `Locked` if it gave way. However it ends, nothing is left behind."""
    try:
        with running(database.node, shard) as process:
            told = False
            while process.at_work:
                stop.sleep(POLL_SECONDS)
                if not told and (told := process.waits_for_transactions):
                    observer.notice(f"Waiting: pg_repack needs older transactions on {database.node} to end.")
            if process.gave_way:
                raise Locked(f"{database.node}: {shard.vistory} is busy")
            if process.child.returncode:
                raise Failure(f"pg_repack failed on {shard.vistory}. {' '.join(process.complaints)}".strip())
            return process.complaints
    finally:
        _clean_up(database, shard, observer)


def _clean_up(database: Database, shard: LiveShard, observer: Observer) -> None:
    """pg_repack leaves its trigger when it is interrupted, or finds the table busy at the end."""

    def attempt() -> None:
        with database.writing({"lock_timeout": "100ms"}, stoppable=False) as live:
            if not live.value(_SQL["is_over"], shard.vistory.regclass):
                raise Locked(f"{database.node}: pg_repack is still working on {shard.vistory}")
            live.execute(clean_up_statement(shard))
            live.commit()

    try:
        if retry(partial(has_trigger, database, shard), time.sleep):
            observer.notice(f"Removing pg_repack's trigger and copy of {shard.vistory.name}.")
            retry(attempt, time.sleep)
    except DatabaseFailure as error:
        raise Failure(
            f"{error}\npg_repack's trigger may be left on {shard.vistory}, and archiving refuses the table "
            f"while it is. To remove it, run:\n  {clean_up_statement(shard)};"
        ) from None


def client_version() -> str | None:
    try:
        answer = subprocess.run([PROGRAM, "--version"], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return answer.stdout.removeprefix(PROGRAM).strip()


@dataclass(frozen=True)
class Process:
    child: subprocess.Popen[bytes]
    log: Path

    @property
    def said(self) -> str:
        return self.log.read_text(encoding="utf-8", errors="replace")

    @property
    def waits_for_transactions(self) -> bool:
        return _WAITING in self.said

    @property
    def gave_way(self) -> bool:
        said = self.said
        return any(sign in said for sign in _GAVE_WAY)

    @property
    def complaints(self) -> list[str]:
        return [line for line in self.said.splitlines() if line.startswith(("ERROR", "WARNING", "FATAL"))]

    @property
    def at_work(self) -> bool:
        """Once it has given way it only tidies up, and asks for the table's lock with no pause to do so."""
        return self.child.poll() is None and not self.gave_way


@contextmanager
def running(node: Node, shard: LiveShard) -> Iterator[Process]:
    """It has ended when the block has, maybe without tidying up."""
    # Not a pipe: if we are killed, pg_repack can still write, and so finish.
    with NamedTemporaryFile() as log:
        child = subprocess.Popen(
            _arguments(node, shard),
            env=_environment(node),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            # The terminal's Ctrl-C goes to us alone, and we decide how it ends.
            start_new_session=True,
        )
        process = Process(child, Path(log.name))
        try:
            yield process
        finally:
            # On SIGINT it cancels its query, which a kill would leave running.
            child.send_signal(signal.SIGINT)
            give_up_at = time.monotonic() + _EXIT_WAIT_SECONDS
            while process.at_work and time.monotonic() < give_up_at:
                time.sleep(POLL_SECONDS)
            child.kill()
            child.wait()


def _arguments(node: Node, shard: LiveShard) -> list[str]:
    return [
        PROGRAM,
        f"--host={node.host}",
        f"--port={node.port}",
        f"--username={node.user}",
        f"--dbname={node.database}",
        f"--table={shard.vistory.regclass}",
        f"--wait-timeout={_LOCK_WAIT_SECONDS}",
        "--no-kill-backend",
        "--no-order",
        "--no-password",
    ]


def _environment(node: Node) -> dict[str, str]:
    ours = (f"-c {name}={value}" for name, value in _SESSION.items())
    options = " ".join([os.environ.get("PGOPTIONS", ""), *ours])
    password = {"PGPASSWORD": node.password} if node.password else {}
    return {**os.environ, "PGOPTIONS": options, "PGAPPNAME": PROGRAM, **password}
