"""Installs a conda-forge package, once, into the user's cache."""

import asyncio
import fcntl
import os
import shutil
import stat
import sys
from pathlib import Path

from archive_pipeline.demo import account

# Root's home is closed to the user who runs the server, and in /tmp anyone could plant programs.
_ROOT_CACHE = Path("/var/cache")


class Unavailable(Exception):
    """The package can't be installed. The text says why, as the end of a sentence."""


def install(package: str, versions: str) -> Path:
    """The prefix that holds the package and its dependencies."""
    umask = os.umask(0o022)
    try:
        cache = _own_cache()
        prefix = cache / package
        complete = prefix / ".complete"
        with (cache / f"{package}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                print(f"Fetching {package} from conda-forge into {prefix}", file=sys.stderr)
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_fetch(f"{package} {versions}", prefix, cache / "downloads"))
                complete.touch()
        return prefix
    except OSError as error:
        raise Unavailable(f"the cache can't be written ({error})") from error
    finally:
        os.umask(umask)


def _own_cache() -> Path:
    home = _ROOT_CACHE if account.is_root() else Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache")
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
    # Imported late: it is large, and most machines never need it.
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
    except Exception as error:  # Its errors have no base class of their own.
        raise Unavailable(f"the download failed ({' '.join(str(error).split())})") from error
