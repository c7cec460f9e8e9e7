"""Keys that the store and the archive both hold, with other content."""

from collections.abc import Sequence

MOST_NAMED = 20


def conflict_message(finding: str, keys: Sequence[str], message: str) -> str:
    """`message` is whatever else ended the operation."""
    advice = f"{finding} Both rows were kept. Compare them, and delete the wrong one by hand:"
    return "\n  ".join([advice, *keys[:MOST_NAMED]]) + f"\n{message}".rstrip()
