"""Finds PostgreSQL's server programs, or installs them from conda-forge."""

import asyncio
import fcntl
import os
import re
import shutil
import stat
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from archive_pipeline.demo import sandbox
from archive_pipeline.errors import Refusal

BIN_VARIABLE = "ARCHIVE_PIPELINE_POSTGRES_BIN"
# The oldest server that the demo and the tests start. postgres/database.py has the limit for real servers.
OLDEST_VERSION = 15
# Where Debian's and Red Hat's packages put the programs, as patterns under /.
PACKAGED_DIRECTORIES = ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin")

# Root caches here, because the server's user can't enter root's home, and anyone can write to /tmp.
ROOT_CACHE = Path("/var/cache")


def find_programs() -> Path:
    """Returns the directory of `postgres` and `initdb`: the chosen one, the machine's, or conda-forge's."""
    if chosen := os.environ.get(BIN_VARIABLE):
        directory = Path(chosen).expanduser().absolute()
        if fault := fault_of(directory):
            raise Refusal(
                f"{BIN_VARIABLE} is {chosen}, but {fault}.\n"
                f"Point it at the bin directory of a PostgreSQL {OLDEST_VERSION} or later, or unset it."
            )
        return directory
    for directory in on_this_machine():
        if not fault_of(directory):
            return directory
    try:
        directory = install("postgresql", f">={OLDEST_VERSION}") / "bin"
    except Unavailable as error:
        raise _no_server(str(error)) from error
    if fault := fault_of(directory):
        raise _no_server(f"it is in {directory}, but {fault}")
    return directory


def on_this_machine() -> Iterator[Path]:
    """Yields the directories that may have a server: those that PATH leads to, then packaged ones."""
    if postgres := shutil.which("postgres"):
        yield Path(postgres).resolve().parent
    if pg_config := shutil.which("pg_config"):
        answer = subprocess.run([pg_config, "--bindir"], capture_output=True, text=True)
        if answer.returncode == 0:
            yield Path(answer.stdout.strip())
    packaged = [directory for pattern in PACKAGED_DIRECTORIES for directory in Path("/").glob(pattern)]
    yield from sorted(
        packaged, key=lambda path: [int(n) for n in re.findall(r"\d+", str(path))], reverse=True
    )


def fault_of(directory: Path) -> str | None:
    """Returns why we can't use the programs in a directory, or None if we can."""
    for name in ("postgres", "initdb"):
        if not os.access(directory / name, os.X_OK):
            return f"there is no program {name} there"
    who = "the user nobody, who runs the server in place of root," if sandbox.is_root() else "this user"
    try:
        answer = subprocess.run(
            [directory / "postgres", "--version"], capture_output=True, text=True, **sandbox.as_server_user()
        )
    except OSError as error:
        return f"{who} can't run postgres there ({error.strerror})"
    version = re.search(r"\(PostgreSQL\) (\d+)", answer.stdout)
    if not version:
        return f"postgres there doesn't show its version ({answer.stderr.strip() or 'it says nothing'})"
    if int(version[1]) < OLDEST_VERSION:
        return f"that is PostgreSQL {version[1]}"
    return None


def _no_server(reason: str) -> Refusal:
    return Refusal(
        f"The demo needs a PostgreSQL server, {OLDEST_VERSION} or later. This machine has none, "
        f"and conda-forge's is not available: {reason.rstrip('.')}.\n"
        "Install one (apt install postgresql, dnf install postgresql-server, brew install postgresql), "
        f"or set {BIN_VARIABLE} to the directory that has postgres and initdb."
    )


class Unavailable(Exception):
    """The package can't be installed. The text says why, as the end of a sentence."""


def install(package: str, versions: str, *, name: str | None = None) -> Path:
    """Installs a conda-forge package into the cache, as `name` or its own name, and returns its prefix."""

    def fetch(prefix: Path) -> None:
        print(f"Fetching {package} from conda-forge into {prefix}", file=sys.stderr)
        asyncio.run(_fetch(f"{package} {versions}", prefix, prefix.parent / "downloads"))

    return cached(name or package, fetch)


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """Returns a cached directory that the server's user can read. `fill` creates it unless it is complete."""
    umask = os.umask(0o022)
    try:
        cache = _own_cache()
        prefix = cache / name
        complete = prefix / ".complete"
        with (cache / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                fill(prefix)
                complete.touch()
        return prefix
    except OSError as error:
        raise Unavailable(f"the cache can't be written ({error})") from error
    finally:
        os.umask(umask)


def _own_cache() -> Path:
    """Returns our cache directory. Raises `Unavailable` if another user could replace a program in it."""
    home = ROOT_CACHE if sandbox.is_root() else Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = home / "archive-pipeline"
    cache.mkdir(parents=True, exist_ok=True)
    cache = cache.resolve()
    for directory in (cache, *cache.parents):
        status = directory.stat()
        foreign_group = status.st_mode & stat.S_IWGRP and status.st_gid != os.getegid()
        shared = status.st_mode & stat.S_IWOTH or foreign_group
        # In a sticky directory others can add entries, but can't replace ours.
        protects_entries = directory != cache and status.st_mode & stat.S_ISVTX
        if status.st_uid not in (0, os.geteuid()) or (shared and not protects_entries):
            raise Unavailable(f"another user can write to {directory}, so programs kept there aren't safe")
    return cache


async def _fetch(requirement: str, prefix: Path, downloads: Path) -> None:
    # rattler is imported here because it is large, and most machines never need it.
    import rattler
    from rattler.exceptions import SolverError

    try:
        records = await rattler.solve(
            ["conda-forge"],
            [requirement],
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
    except SolverError as error:
        raise Unavailable(f"it offers no {requirement} that fits this machine") from error
    except Exception as error:  # rattler's errors share no base class.
        raise Unavailable(f"the download failed ({' '.join(str(error).split())})") from error
