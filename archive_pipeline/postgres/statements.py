"""Loads named SQL statements, which each package keeps in its queries.sql."""

import re
from functools import cache
from pathlib import Path

from psycopg import sql

Query = str | sql.SQL | sql.Composed


def statements_beside(module_file: str, name: str = "queries.sql") -> dict[str, sql.SQL]:
    """Returns the statements of the SQL file in a module's directory, by name.

    Each statement follows a line `-- name: its_name`. A line `-- ==== module.py` is only a heading.
    """
    return _statements_in(Path(module_file).with_name(name))


@cache
def _statements_in(path: Path) -> dict[str, sql.SQL]:
    text = re.sub(r"^-- ====.*", "", path.read_text(encoding="utf-8"), flags=re.MULTILINE)
    _, *parts = re.split(r"^-- name: (\w+)\n", text, flags=re.MULTILINE)
    return {name: sql.SQL(body.strip()) for name, body in zip(parts[::2], parts[1::2], strict=True)}
