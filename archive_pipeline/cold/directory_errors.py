"""Explains the operating system's errors about the cold tier's directory: the cause, and what to do."""

import errno
import grp
import os
import pwd
import shlex
import stat
from contextlib import suppress
from pathlib import Path

from archive_pipeline.cold.errors import TierDenied, TierFailure, TierOutage

_NO_ANSWER = (TierOutage, "Its file server does not answer. Check that server, and the network to it.")
_BUSY = (TierOutage, "The file server or this host is too busy.")
_EXPLANATIONS: dict[int | None, tuple[type[TierFailure], str]] = {
    errno.ENOSPC: (TierFailure, "Its disk is full. Free some space there, or enlarge the disk."),
    errno.EDQUOT: (TierFailure, "This user's quota on its disk is used up. Raise the quota."),
    errno.EROFS: (TierDenied, "Its disk is mounted read-only. To write there, mount it for writing."),
    errno.ENOENT: (TierFailure, "Its disk was unmounted, or someone has deleted the file or its folder."),
    errno.ENOTDIR: (TierFailure, "A file has the name of one of our folders. Move that file away."),
    errno.ESTALE: (
        TierOutage,
        "The NFS server no longer knows the file or the export. If this lasts, mount the disk again.",
    ),
    # A soft NFS mount reports a timeout in this way.
    errno.EIO: (TierOutage, "Its disk is failing, or its file server does not answer. See the kernel's log."),
    errno.ENOTCONN: (TierOutage, "The mount has lost its connection. If this lasts, mount the disk again."),
    **dict.fromkeys([errno.ETIMEDOUT, errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN], _NO_ANSWER),
    **dict.fromkeys(
        [errno.ENETUNREACH, errno.ECONNREFUSED, errno.ECONNRESET, errno.ECONNABORTED], _NO_ANSWER
    ),
    **dict.fromkeys([errno.EAGAIN, errno.EBUSY], _BUSY),
}


def explained(error: OSError, root: Path, action: str, path: Path) -> TierFailure:
    """Returns our error for one that came when we tried to "read", "write" or "delete" the path."""
    if isinstance(error, PermissionError):
        # Creating and deleting a file are rights on its folder.
        error_class: type[TierFailure] = TierDenied
        remedy = _how_to_permit(root, path if action == "read" else path.parent)
    else:
        error_class, remedy = _EXPLANATIONS.get(error.errno, (TierFailure, ""))
    what = path.relative_to(root) if path != root else "it"
    return error_class(
        f"The cold tier {root}: we can't {action} {what}: {error.strerror or error}. {remedy}".rstrip()
    )


def _how_to_permit(root: Path, denied: Path) -> str:
    """Names the owner and the mode of what stands in the way, which is the deepest path that we can see."""
    user = _user_name(os.geteuid())
    for path in (denied, *denied.parents):
        with suppress(OSError):
            found = path.stat()
            facts = (
                f"We run as {user}, and {path} belongs to {_user_name(found.st_uid)}:"
                f"{_group_name(found.st_gid)} with the mode {stat.S_IMODE(found.st_mode):o}."
            )
            if root not in path.parents:
                return f"{facts} Give {user} access to it."
            folder = shlex.quote(str(root / path.relative_to(root).parts[0]))
            return (
                f"{facts} Put all users who run our commands into one group, and run as root: "
                f"`chgrp -R GROUP {folder} && chmod -R g+rwX {folder}`."
            )
    return f"Give {user} access to it."


def _user_name(uid: int) -> str:
    # A container often runs under a number that has no name.
    with suppress(KeyError):
        return pwd.getpwuid(uid).pw_name
    return str(uid)


def _group_name(gid: int) -> str:
    with suppress(KeyError):
        return grp.getgrgid(gid).gr_name
    return str(gid)
