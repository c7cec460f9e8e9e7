"""The statements in sql/."""

from functools import cache
from importlib.resources import files

from psycopg import sql


@cache
def _template(name: str) -> sql.SQL:
    return sql.SQL((files("archive_pipeline.demo") / "sql" / f"{name}.sql").read_text(encoding="utf-8"))


def statement(name: str, /, **parts: object) -> sql.Composed:
    """The file of that name with its `{placeholders}` filled in. Plain values become literals."""
    return _template(name).format(**parts)
