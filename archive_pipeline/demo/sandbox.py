"""Who runs the server: the current user, or nobody in place of root, whom PostgreSQL turns down."""

import os
import pwd
import random
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from archive_pipeline.demo import janitor
from archive_pipeline.errors import Failure, Refusal

LOOPBACK = "127.0.0.1"
# Below the ports that kernels give to outgoing connections: one of those could take a stopped server's port.
_PORTS = range(15000, 32000)


def is_root() -> bool:
    return os.geteuid() == 0


def _nobody() -> pwd.struct_passwd:
    try:
        return pwd.getpwnam("nobody")
    except KeyError:
        raise Refusal(
            "PostgreSQL won't run as root, and this machine has no user 'nobody' to run it.\n"
            "Run this as an ordinary user."
        ) from None


def as_server_user(**environment: str) -> dict[str, Any]:
    """Arguments for `subprocess` that run a program as that user, with none of our environment's secrets."""
    inherited = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    options = {"env": {**inherited, "LC_ALL": "C", **environment}, "cwd": "/", "stdin": subprocess.DEVNULL}
    if not is_root():
        return options
    user = _nobody()
    return {**options, "user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


def hand_over(target: Path | int) -> None:
    """Make that user the owner of a path or an open file."""
    if is_root():
        user = _nobody()
        os.chown(target, user.pw_uid, user.pw_gid)


def can_enter(directory: Path) -> bool:
    return subprocess.run(["/bin/test", "-x", directory], **as_server_user()).returncode == 0


def free_port() -> int:
    for port in random.SystemRandom().sample(_PORTS, 100):
        with socket.socket() as probe:
            try:
                probe.bind((LOOPBACK, port))
            except OSError:
                continue
            return port
    raise Failure(f"Found no free port on {LOOPBACK} from {_PORTS.start} to {_PORTS.stop - 1}.")


class Sandbox:
    """Programs run as the server's user, in a process group that the terminal's Ctrl-C doesn't reach."""

    def __init__(self) -> None:
        parent = Path(tempfile.gettempdir())
        if not can_enter(parent):  # Root's TMPDIR is often private.
            parent = Path("/tmp")
        self.directory = Path(tempfile.mkdtemp(prefix="archive-pipeline-", dir=parent))
        # Every program inherits this pipe, so it closes when the last of them and their children has ended.
        watched, self._held_by_programs = os.pipe()
        self._janitor = subprocess.Popen(
            [sys.executable, "-I", "-S", janitor.__file__, self.directory, str(watched)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[watched],
            process_group=0,
        )
        os.close(watched)
        self._programs: list[subprocess.Popen[bytes]] = []
        self._log = (self.directory / "log").open("a+b")
        hand_over(self.directory)

    def write(self, name: str, text: str) -> Path:
        """Create a file that the programs can read."""
        path = self.directory / name
        # Root must not follow a link that the directory's owner left under this name.
        path.unlink(missing_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
            hand_over(file.fileno())
        return path

    def spawn(self, *command: str | Path, **environment: str) -> subprocess.Popen[bytes]:
        program = subprocess.Popen(
            command,
            stdout=self._log,
            stderr=self._log,
            pass_fds=[self._held_by_programs],
            process_group=self._janitor.pid,
            **as_server_user(**environment),
        )
        self._programs.append(program)
        return program

    def run(self, *command: str | Path, **environment: str) -> None:
        if self.spawn(*command, **environment).wait():
            raise self.failure(f"{Path(command[0]).name} failed.")

    def log(self) -> str:
        """All that the programs have printed."""
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def failure(self, what: str) -> Failure:
        return Failure("\n".join([f"{what} Its last words:", *self.log().splitlines()[-5:]]))

    def close(self) -> None:
        if self._log.closed:
            return
        self._log.close()
        os.close(self._held_by_programs)
        self._janitor.communicate()
        for program in self._programs:
            program.wait()
