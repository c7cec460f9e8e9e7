"""The address of one database on an embedded server, and a login to it."""

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import psycopg
from psycopg.rows import TupleRow

from archive_pipeline.demo.sandbox import LOOPBACK

Connection = psycopg.Connection[TupleRow]


@dataclass(frozen=True)
class Database:
    name: str
    port: int
    user: str
    password: str = field(repr=False)
    host: str = LOOPBACK

    def connect(self, *, autocommit: bool = True, **options: Any) -> Connection:
        # Spelled out, so that PG* variables meant for the user's real databases don't apply here.
        parameters: dict[str, Any] = {
            "host": self.host,
            "hostaddr": self.host,
            "port": self.port,
            "dbname": self.name,
            "user": self.user,
            "password": self.password,
            "sslmode": "disable",
            "gssencmode": "disable",
            "channel_binding": "disable",
            "target_session_attrs": "any",
            "options": "",
            "client_encoding": "UTF8",
        }
        return psycopg.connect(autocommit=autocommit, prepare_threshold=None, **(parameters | options))

    def node(self, number: int = 0, *, password: str | None = None) -> str:
        """An entry for a node list in backend.properties. `password` may be a reference, like `#[name]`."""
        secret = self.password if password is None else password
        return f"{number}:node{number}:{self.user}@{secret}:{self.name}@{self.host}:{self.port}"

    def url(self, scheme: str = "postgresql") -> str:
        """It holds the password, so pass it in the environment and never on a command line."""
        user, password, name = (quote(part, safe="") for part in (self.user, self.password, self.name))
        return f"{scheme}://{user}:{password}@{self.host}:{self.port}/{name}"
