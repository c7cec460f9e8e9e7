"""Names the small files with which `check` tries the cold tier. A probe is never data."""

import re
from datetime import UTC, datetime
from secrets import token_hex

# Readers of Parquet skip a name that begins with an underscore.
_PREFIX = "_probe-"


def new_probe(folder: str, now: datetime) -> str:
    """Returns an unused name in the folder, or with "" in the tier's root."""
    return f"{folder}/{_PREFIX}{now.timestamp():.0f}-{token_hex(4)}".lstrip("/")


def is_probe(name: str) -> bool:
    return name.rpartition("/")[2].startswith(_PREFIX)


def written_at(name: str) -> datetime | None:
    """Returns the time in a probe's name, or None if `new_probe` did not make the name."""
    match = re.fullmatch(rf"{_PREFIX}(\d{{1,10}})-[0-9a-f]{{8}}(\.partial)?", name.rpartition("/")[2])
    return datetime.fromtimestamp(int(match[1]), UTC) if match else None
