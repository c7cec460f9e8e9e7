"""Who runs the server: the current user, or nobody in place of root, whom PostgreSQL turns down."""

import os
import pwd
import subprocess
from pathlib import Path
from typing import Any

from archive_pipeline.errors import Refusal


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
