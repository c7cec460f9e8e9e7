"""A throwaway PostgreSQL server, and the address of a database on it."""

import secrets
import signal
import subprocess
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import quote

import psycopg
from psycopg import sql
from psycopg.rows import TupleRow

from archive_pipeline.demo.programs import find_programs
from archive_pipeline.demo.sandbox import LOOPBACK, Sandbox, free_port

Connection = psycopg.Connection[TupleRow]

SUPERUSER = "postgres"
_STOP_SIGNALS = {"fast": signal.SIGINT, "immediate": signal.SIGQUIT}
_START_SECONDS = 120
_PORT_ATTEMPTS = 3


@dataclass(frozen=True)
class EmbeddedDatabase:
    name: str
    port: int
    user: str
    password: str = field(repr=False)
    host: str = LOOPBACK

    def connect(self, *, autocommit: bool = True, **options: Any) -> Connection:
        # Each option is given, so that PG* variables meant for the user's real databases don't apply here.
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
        """Returns an entry for a node list in backend.properties. `password` may be a reference."""
        secret = self.password if password is None else password
        return f"{number}:node{number}:{self.user}@{secret}:{self.name}@{self.host}:{self.port}"

    def url(self, scheme: str = "postgresql") -> str:
        """Returns a URL with the password. Pass it in the environment, and never on a command line."""
        user, password, name = (quote(part, safe="") for part in (self.user, self.password, self.name))
        return f"{scheme}://{user}:{password}@{self.host}:{self.port}/{name}"


class EmbeddedPostgres:
    """A server on loopback with a random password. It and its files exist only inside the `with` block."""

    def __init__(self, settings: Mapping[str, object] | None = None) -> None:
        self.settings = dict(settings or {})
        self.programs = find_programs()
        self.password = secrets.token_hex(16)
        self.port = free_port()
        self._postmaster: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.sandbox = Sandbox()
        try:
            self._create_cluster()
            self._start_on_a_free_port()
        except BaseException:
            self.sandbox.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.sandbox.close()

    @property
    def data_directory(self) -> Path:
        return self.sandbox.directory / "data"

    @property
    def running(self) -> bool:
        return self._postmaster is not None and self._postmaster.poll() is None

    def start(self) -> None:
        """Starts a stopped server on its port, with the present `settings`, and waits until it is ready."""
        if not self.running and not self._launch():
            raise self.sandbox.failure("The embedded PostgreSQL didn't start.")

    def stop(self, mode: Literal["fast", "immediate"] = "fast") -> None:
        """Stops the server. An immediate stop is a crash: it makes no checkpoint, and loses unwritten WAL."""
        if self._postmaster:
            self._postmaster.send_signal(_STOP_SIGNALS[mode])
            self._postmaster.wait()

    def database(self, name: str = "postgres") -> EmbeddedDatabase:
        return EmbeddedDatabase(name, self.port, SUPERUSER, self.password)

    def connect(self, database: str = "postgres", **options: Any) -> Connection:
        """Opens a superuser's connection, which is in autocommit unless told otherwise."""
        return self.database(database).connect(**options)

    def create_database(self, name: str, template: str = "template0") -> EmbeddedDatabase:
        statement = sql.SQL("CREATE DATABASE {} TEMPLATE {}")
        with self.connect() as connection:
            connection.execute(statement.format(sql.Identifier(name), sql.Identifier(template)))
        return self.database(name)

    def drop_database(self, name: str) -> None:
        with self.connect() as connection:
            connection.execute(sql.SQL("DROP DATABASE IF EXISTS {} (FORCE)").format(sql.Identifier(name)))

    def _create_cluster(self) -> None:
        password_file = self.sandbox.write("password", self.password)
        self.sandbox.run(
            self.programs / "initdb",
            f"--pgdata={self.data_directory}",
            f"--username={SUPERUSER}",
            f"--pwfile={password_file}",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C",
            "--no-sync",
            TZ="UTC",
        )
        password_file.unlink()

    def _start_on_a_free_port(self) -> None:
        # Another process may take the port between our look and the server's bind.
        for _ in range(_PORT_ATTEMPTS):
            if self._launch():
                return
            if "could not bind" not in self.sandbox.log():
                break
            self.port = free_port()
        raise self.sandbox.failure("The embedded PostgreSQL didn't start.")

    def _launch(self) -> bool:
        settings = self.settings | {
            "listen_addresses": LOOPBACK,
            "port": self.port,
            "unix_socket_directories": "",
        }
        # The settings go into a file, because ALTER SYSTEM can't override those on the command line.
        lines = [f"{name} = {_quoted(value)}\n" for name, value in settings.items()]
        configuration = self.sandbox.write(
            "postgresql.conf", "".join(["include 'data/postgresql.conf'\n", *lines])
        )
        self._postmaster = self.sandbox.spawn(
            self.programs / "postgres", "-D", self.data_directory, f"--config-file={configuration}"
        )
        deadline = time.monotonic() + _START_SECONDS
        while self.running and time.monotonic() < deadline:
            if self._is_ready(self._postmaster.pid):
                return True
            time.sleep(0.005)
        self.stop("immediate")
        return False

    def _is_ready(self, pid: int) -> bool:
        try:
            lines = (self.data_directory / "postmaster.pid").read_bytes().splitlines()
        except FileNotFoundError:
            return False
        return len(lines) >= 8 and int(lines[0]) == pid and lines[7].strip() == b"ready"


def _quoted(value: object) -> str:
    return "'" + str(value).replace("\\", "\\\\").replace("'", "''") + "'"
