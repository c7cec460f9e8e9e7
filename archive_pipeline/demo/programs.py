"""Finds PostgreSQL's server programs."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from archive_pipeline.demo import account, conda_forge
from archive_pipeline.errors import Refusal

BIN_VARIABLE = "ARCHIVE_PIPELINE_POSTGRES_BIN"
OLDEST_VERSION = 15
_PACKAGED = ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin")


def find_programs() -> Path:
    """The directory of `postgres` and `initdb`: the one chosen, else the machine's, else conda-forge's."""
    if chosen := os.environ.get(BIN_VARIABLE):
        directory = Path(chosen).expanduser().absolute()
        if fault := _fault(directory):
            raise Refusal(
                f"{BIN_VARIABLE} is {chosen}, but {fault}.\n"
                f"Point it at the bin directory of a PostgreSQL {OLDEST_VERSION} or later, or unset it."
            )
        return directory
    for directory in _on_this_machine():
        if not _fault(directory):
            return directory
    try:
        directory = conda_forge.install("postgresql", f">={OLDEST_VERSION}") / "bin"
    except conda_forge.Unavailable as error:
        raise _no_server(str(error)) from error
    if fault := _fault(directory):
        raise _no_server(f"it is in {directory}, but {fault}")
    return directory


def _on_this_machine() -> Iterator[Path]:
    if postgres := shutil.which("postgres"):
        yield Path(postgres).resolve().parent
    if pg_config := shutil.which("pg_config"):
        answer = subprocess.run([pg_config, "--bindir"], capture_output=True, text=True)
        if answer.returncode == 0:
            yield Path(answer.stdout.strip())
    packaged = [directory for pattern in _PACKAGED for directory in Path("/").glob(pattern)]
    yield from sorted(
        packaged, key=lambda path: [int(n) for n in re.findall(r"\d+", str(path))], reverse=True
    )


def _fault(directory: Path) -> str | None:
    """Why the programs in a directory won't serve, if they won't."""
    for name in ("postgres", "initdb"):
        if not os.access(directory / name, os.X_OK):
            return f"there is no program {name} there"
    who = "the user nobody, who runs the server in place of root," if account.is_root() else "this user"
    try:
        answer = subprocess.run(
            [directory / "postgres", "--version"], capture_output=True, text=True, **account.as_server_user()
        )
    except OSError as error:
        return f"{who} can't run postgres there ({error.strerror})"
    version = re.search(r"\(PostgreSQL\) (\d+)", answer.stdout)
    if not version:
        return f"postgres there doesn't tell its version ({answer.stderr.strip() or 'it says nothing'})"
    if int(version[1]) < OLDEST_VERSION:
        return f"that is PostgreSQL {version[1]}"
    return None


def _no_server(reason: str) -> Refusal:
    return Refusal(
        f"This machine has no PostgreSQL server, {OLDEST_VERSION} or later, "
        f"and conda-forge's can't be had: {reason.rstrip('.')}.\n"
        "Install one (apt install postgresql, dnf install postgresql-server, brew install postgresql), "
        f"or set {BIN_VARIABLE} to the directory that holds postgres and initdb."
    )
