"""Where throwaway programs run: a `Sandbox` for PostgreSQL's, and `ProcessGroups` for Dagster's.

Each has a private directory, and a janitor that clears up. PostgreSQL refuses to run as root, so the server's
user is the current user, or `nobody` in place of root.
"""

import os
import pwd
import random
import socket
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from archive_pipeline.demo.janitor import Janitor
from archive_pipeline.errors import Failure, Refusal

LOOPBACK = "127.0.0.1"
# Kernels give higher ports to outgoing connections, and one of those could take a stopped server's port.
_PORTS = range(15000, 32000)


class Sandbox:
    """Programs that run as the server's user, in a directory of that user's, with one log for all."""

    def __init__(self) -> None:
        parent = Path(tempfile.gettempdir())
        if not _can_enter(parent):  # Root's TMPDIR is often private.
            parent = Path("/tmp")
        self._janitor = Janitor(parent)
        self.directory = self._janitor.directory
        self._log = (self.directory / "log").open("a+b")
        _hand_over(self.directory)

    def write(self, name: str, text: str) -> Path:
        """Creates a file that the programs can read."""
        path = self.directory / name
        # Root must not follow a link that the directory's owner left under this name.
        path.unlink(missing_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
            _hand_over(file.fileno())
        return path

    def spawn(self, *command: str | Path, **environment: str) -> subprocess.Popen[bytes]:
        options = as_server_user(**environment)
        return self._janitor.spawn(command, kill=False, stdout=self._log, stderr=self._log, **options)

    def run(self, *command: str | Path, **environment: str) -> None:
        if self.spawn(*command, **environment).wait():
            raise self.failure(f"{Path(command[0]).name} failed.")

    def log(self) -> str:
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def failure(self, what: str) -> Failure:
        return _failure(what, self.log())

    def close(self) -> None:
        if not self._log.closed:
            self._log.close()
            self._janitor.close()


class ProcessGroups:
    """Programs that run as this user, each with a name, a log, and a process group for its children."""

    def __enter__(self) -> Self:
        self._janitor = Janitor()
        self.directory = self._janitor.directory
        self.programs: dict[str, subprocess.Popen[bytes]] = {}
        return self

    def __exit__(self, *_: object) -> None:
        self._janitor.close()

    def spawn(self, name: str, command: list[str], environment: Mapping[str, str]) -> None:
        with self._log_path(name).open("ab") as log:
            self.programs[name] = self._janitor.spawn(
                command,
                kill=True,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.directory,
                env={**environment, "TMPDIR": str(self.directory)},
            )

    def log(self, name: str) -> str:
        return self._log_path(name).read_text(errors="replace")

    def check(self) -> None:
        """Raises `Failure` if a program has ended."""
        for name, program in self.programs.items():
            if program.poll() is not None:
                raise _failure(f"The {name} has ended.", self.log(name))

    def _log_path(self, name: str) -> Path:
        return self.directory / f"{name}.log"


def _failure(what: str, log: str) -> Failure:
    return Failure("\n".join([f"{what} Its last words:", *log.splitlines()[-5:]]))


def free_port() -> int:
    for port in random.SystemRandom().sample(_PORTS, 100):
        with socket.socket() as probe:
            try:
                probe.bind((LOOPBACK, port))
            except OSError:
                continue
            return port
    raise Failure(f"Found no free port on {LOOPBACK} from {_PORTS.start} to {_PORTS.stop - 1}.")


def is_root() -> bool:
    return os.geteuid() == 0


def as_server_user(**environment: str) -> dict[str, Any]:
    """Returns arguments for `subprocess` that run a program as the server's user, without our environment."""
    inherited = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    options = {"env": {**inherited, "LC_ALL": "C", **environment}, "cwd": "/", "stdin": subprocess.DEVNULL}
    if not is_root():
        return options
    user = _nobody()
    return {**options, "user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


def _hand_over(target: Path | int) -> None:
    """Makes the server's user the owner of a path or an open file."""
    if is_root():
        user = _nobody()
        os.chown(target, user.pw_uid, user.pw_gid)


def _can_enter(directory: Path) -> bool:
    return subprocess.run(["/bin/test", "-x", directory], **as_server_user()).returncode == 0


def _nobody() -> pwd.struct_passwd:
    try:
        return pwd.getpwnam("nobody")
    except KeyError:
        raise Refusal(
            "PostgreSQL won't run as root, and this machine has no user 'nobody' to run it.\n"
            "Run this as an ordinary user."
        ) from None
