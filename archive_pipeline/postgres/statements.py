"""Named SQL statements, kept in a .sql file beside the module that runs them."""

import re
from pathlib import Path

from psycopg import sql

Query = str | sql.SQL | sql.Composed


def statements_beside(module_file: str) -> dict[str, sql.SQL]:
    """The statements of `module.sql`, each of which follows a line `-- name: its_name`."""
    text = Path(module_file).with_suffix(".sql").read_text(encoding="utf-8")
    _, *parts = re.split(r"^-- name: (\w+)\n", text, flags=re.MULTILINE)
    return {name: sql.SQL(body.strip()) for name, body in zip(parts[::2], parts[1::2], strict=True)}
