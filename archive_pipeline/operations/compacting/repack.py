"""Rewriting a partition with pg_repack, while the platform goes on reading and writing it."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile

from archive_pipeline.errors import Failure
from archive_pipeline.operations.observer import Observer
from archive_pipeline.postgres.database import Database
from archive_pipeline.postgres.errors import DatabaseFailure, Locked
from archive_pipeline.postgres.retry import retrying
from archive_pipeline.postgres.statements import statements_beside
from archive_pipeline.postgres.stop import Stop
from archive_pipeline.settings.nodes import Node
from archive_pipeline.store.shard import LiveShard

PROGRAM = "pg_repack"

_SQL = statements_beside(__file__)
_LOCK_WAIT_SECONDS = 1
_EXIT_WAIT_SECONDS = 10
_POLL_SECONDS = 0.05
_WAITING = "NOTICE: Waiting for"
_GAVE_WAY = ("do not cancel", "due to timeout")


def client_version() -> str | None:
    try:
        answer = subprocess.run([PROGRAM, "--version"], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return answer.stdout.removeprefix(PROGRAM).strip()


def obstacle(database: Database, shard: LiveShard, client: str | None) -> str | None:
    """Why pg_repack can't rewrite the partition, if it can't."""
    with database.reading() as live:
        [(extension, superuser, pid, keyed, invalid)] = live.rows(_SQL["conditions"], shard.vistory.regclass)
        # A pooler makes up the process id that it tells its clients.
        pooled = pid != live.connection.info.backend_pid
    node = database.node
    obstacles = {
        f"{node} lacks the extension, which a DBA can add with CREATE EXTENSION pg_repack": not extension,
        "its program is not on this host's PATH": not client,
        f"its program is version {client}, but the extension on {node} is {extension}": client != extension,
        f"it needs a superuser, and {node} is none": not superuser,
        f"it needs a direct connection, and {node} goes through a pooler": pooled,
        "the table has no primary key, and no unique index on NOT NULL columns": not keyed,
        "the table has an invalid index": invalid,
    }
    return next((text for text, applies in obstacles.items() if applies), None)


def has_trigger(database: Database, shard: LiveShard) -> bool:
    with database.reading(stoppable=False) as live:
        return bool(live.value(_SQL["has_trigger"], shard.vistory.regclass))


def clean_up_statement(shard: LiveShard) -> str:
    return _SQL["clean_up"].format(table=shard.vistory.regclass).as_string()


def repack(database: Database, shard: LiveShard, stop: Stop, observer: Observer) -> list[str]:
    """Returns its warnings, or raises `Locked` if it gave way. However it ends, nothing is left behind."""
    # Not a pipe: if we are killed, pg_repack can still write, and so finish and tidy up.
    with NamedTemporaryFile() as log:
        said = partial(Path(log.name).read_text, errors="replace")
        process = subprocess.Popen(
            _arguments(database.node, shard),
            env=_environment(database.node),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            # The terminal's Ctrl-C goes to us alone: a second one would cut its clean-up short.
            start_new_session=True,
        )
        try:
            told = False
            while process.poll() is None:
                stop.sleep(_POLL_SECONDS)
                if not told and (told := _WAITING in said()):
                    observer.notice(f"Waiting: pg_repack needs older transactions on {database.node} to end.")
        finally:
            _end(process)
            _clean_up(database, shard, observer)
        lines = [line for line in said().splitlines() if line.startswith(("ERROR", "WARNING", "FATAL"))]
        if any(sign in said() for sign in _GAVE_WAY):
            raise Locked(f"{database.node}: {shard.vistory} is busy")
    if process.returncode:
        raise Failure(f"pg_repack failed on {shard.vistory}. {' '.join(lines)}".strip())
    return lines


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
    # One of its connections idles in a transaction for as long as the copy takes.
    options = f"{os.environ.get('PGOPTIONS', '')} -c idle_in_transaction_session_timeout=0 -c lock_timeout=0"
    password = {"PGPASSWORD": node.password} if node.password else {}
    return {**os.environ, "PGOPTIONS": options, "PGAPPNAME": PROGRAM, **password}


def _end(process: subprocess.Popen[bytes]) -> None:
    process.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        process.wait(_EXIT_WAIT_SECONDS)
    process.kill()
    process.wait()


def _clean_up(database: Database, shard: LiveShard, observer: Observer) -> None:
    """pg_repack leaves its trigger when it is interrupted, or finds the table busy at the end."""

    def attempt() -> None:
        with database.writing({"lock_timeout": "100ms"}, stoppable=False) as live:
            if not live.value(_SQL["is_over"], shard.vistory.regclass):
                raise Locked(f"{database.node}: pg_repack is still working on {shard.vistory}")
            live.execute(clean_up_statement(shard))
            live.commit()

    try:
        if retrying(partial(has_trigger, database, shard), time.sleep):
            observer.notice(f"Removing pg_repack's trigger and copy of {shard.vistory.name}.")
            retrying(attempt, time.sleep)
    except DatabaseFailure as error:
        raise Failure(
            f"{error}\npg_repack's trigger may be left on {shard.vistory}, and archiving refuses the table "
            f"while it is. To remove it, run:\n  {clean_up_statement(shard)};"
        ) from None
