"""Programs that run as this user, with a private directory. Neither they nor it outlive this process."""

import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from archive_pipeline.errors import Failure

# It reads process groups from a pipe, which closes however its owner ends, SIGKILL included.
_JANITOR = """
trap '' HUP INT TERM
for group in $(cat); do kill -s KILL -- "-$group"; done
rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }
"""


class ProcessGroups:
    """Each program leads a group, so its children end with it. The terminal's Ctrl-C doesn't reach them."""

    def __enter__(self) -> Self:
        self.directory = Path(tempfile.mkdtemp(prefix="archive-pipeline-"))
        self.programs: dict[str, subprocess.Popen[bytes]] = {}
        self._janitor = subprocess.Popen(
            ["/bin/sh", "-c", _JANITOR, "janitor", self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._janitor.communicate()
        for program in self.programs.values():
            program.wait()

    def spawn(self, name: str, command: list[str], environment: Mapping[str, str]) -> None:
        with self._log_path(name).open("ab") as log:
            self.programs[name] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.directory,
                env={**environment, "TMPDIR": str(self.directory)},
                start_new_session=True,
            )
        assert self._janitor.stdin
        self._janitor.stdin.write(b"%d\n" % self.programs[name].pid)
        self._janitor.stdin.flush()

    def log(self, name: str) -> str:
        return self._log_path(name).read_text(errors="replace")

    def check(self) -> None:
        """Raises if a program has ended."""
        for name, program in self.programs.items():
            if program.poll() is not None:
                last_words = self.log(name).splitlines()[-5:]
                raise Failure("\n".join([f"The {name} has ended. Its last words:", *last_words]))

    def _log_path(self, name: str) -> Path:
        return self.directory / f"{name}.log"
