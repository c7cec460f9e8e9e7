"""The pg_repack program, as a child process."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

from archive_pipeline.settings.nodes import Node
from archive_pipeline.store.shard import LiveShard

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
