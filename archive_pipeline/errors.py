"""The errors that users are meant to read: what happened, why, and what to do."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

NOTHING_CHANGED = "Nothing was changed."
OUTPUT_LOST = "Stopped, because the command lost its terminal or could not write its output."


class ArchivePipelineError(Exception):
    """An expected error. Its text is the whole message and never holds a password."""

    exit_status = 1


class Failure(ArchivePipelineError):
    """Work began and could not be finished."""


class Refusal(ArchivePipelineError):
    """The request was turned down before anything was written."""

    exit_status = 2


def cause_of(error: BaseException) -> str:
    """Returns the error's text without `NOTHING_CHANGED`, for a caller that can't vouch for that."""
    return re.sub(rf"[ \n]?{re.escape(NOTHING_CHANGED)}", "", str(error)).strip()


def nearest(name: str, valid: Iterable[str]) -> str:
    """Returns a sentence that offers the valid names closest to a mistyped one."""
    names = sorted(valid)
    if not names:
        return "There are none."
    by_folded = {known.casefold(): known for known in names}
    if close := get_close_matches(name.casefold(), by_folded):
        return f"Did you mean {' or '.join(by_folded[folded] for folded in close)}?"
    return f"Valid: {', '.join(names[:10])}{', …' if len(names) > 10 else '.'}"


def first_few(items: Sequence[object], most: int) -> str:
    """Lists at most `most` of the items, and counts the rest: "a, b and 7 more"."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more


def refuse_any(problems: Iterable[str]) -> None:
    """Raises one `Refusal` that lists the distinct problems, if there are any."""
    if listed := "\n".join(dict.fromkeys(problems)):
        raise Refusal(f"{listed}\n{NOTHING_CHANGED}")
