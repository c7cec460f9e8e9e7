"""A throwaway Dagster deployment: a code server, the daemon and the webserver."""

import os
import secrets
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from archive_pipeline.demo.installation import REAL_DEPLOYMENT
from archive_pipeline.demo.sandbox import LOOPBACK, ProcessGroups, free_port
from archive_pipeline.demo.server import EmbeddedDatabase, EmbeddedPostgres
from archive_pipeline.errors import Refusal
from archive_pipeline.settings.system import PATH_VARIABLE
from archive_pipeline.web import URL_VARIABLE
from archive_pipeline.web.access import Access
from archive_pipeline.web.server import serving
from archive_pipeline.web.site import Site

if TYPE_CHECKING:
    from dagster import DagsterInstance

LOCATION = "archive_pipeline"
_DEFINITIONS = "archive_pipeline.defs.definitions"
_STORAGE_VARIABLE = "DAGSTER_STORAGE_URL"
# With plain postgresql://, SQLAlchemy 2.1 picks a driver on which Dagster's first event fails.
_SCHEME = "postgresql+psycopg2"

_LOOK_EVERY_SECONDS = 0.2


@dataclass(frozen=True)
class Deployment:
    processes: ProcessGroups
    storage: EmbeddedDatabase
    port: int
    # With these variables set, `archive-pipeline run` shows in this deployment's UI.
    environment: dict[str, str] = field(repr=False)

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"

    def answers(self) -> bool:
        """Returns whether the webserver is up."""
        connection = HTTPConnection(LOOPBACK, self.port, timeout=1)
        try:
            connection.request("GET", "/server_info")
            return connection.getresponse().status == HTTPStatus.OK
        except (OSError, HTTPException):
            return False
        finally:
            connection.close()

    def instance(self) -> "DagsterInstance":
        from dagster import DagsterInstance

        storage = {"storage": {"postgres": {"postgres_url": self.storage.url(_SCHEME)}}}
        return DagsterInstance.local_temp(str(self.processes.directory), overrides=storage)


def serve(
    properties: Path, server: EmbeddedPostgres, announce: Callable[[str, str], None], port: int | None = None
) -> None:
    """Runs the UI and the history pages until Ctrl-C or SIGTERM.

    Once the UI answers, it calls `announce` with its address, and with the sign-in link of the pages.
    """
    asked_to_end = threading.Event()
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: asked_to_end.set()))
        port = _checked(port) if port else free_port()
        access = Access(secrets.token_urlsafe(16), user_header="")
        pages = stack.enter_context(serving(Site(properties, access, False, lambda _: None), LOOPBACK, 0))
        dagster = stack.enter_context(deployment(properties, server, port, environment={URL_VARIABLE: pages}))
        announced = False
        while not asked_to_end.is_set():
            dagster.processes.check()
            if not announced and (announced := dagster.answers()):
                announce(dagster.url, f"{pages}/?token={access.token}")
            time.sleep(_LOOK_EVERY_SECONDS)


def _checked(port: int) -> int:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except (OSError, OverflowError) as error:
        raise Refusal(f"The UI can't listen on port {port}: {error}. Choose another.") from None
    return port


@contextmanager
def deployment(
    properties: Path,
    server: EmbeddedPostgres,
    port: int,
    *,
    settings: Mapping[str, object] | None = None,
    other_locations: tuple[Mapping[str, object], ...] = (),
    environment: Mapping[str, str] | None = None,
) -> Iterator[Deployment]:
    """Starts the code server, the daemon and the webserver. The UI is ready only once it `answers`."""
    with idle_deployment(properties, server, port, settings) as dagster:
        processes = dagster.processes
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(REAL_DEPLOYMENT)
        }
        variables = {**inherited, **dagster.environment, **(environment or {})}

        def spawn(name: str, *arguments: str) -> None:
            processes.spawn(name, [sys.executable, "-m", *arguments], variables)

        code = processes.directory / "code"
        ours = {"grpc_server": {"socket": str(code), "location_name": LOCATION}}
        workspace = {"load_from": [*other_locations, ours]}
        (processes.directory / "workspace.yaml").write_text(yaml.safe_dump(workspace))
        spawn("code server", "dagster", "code-server", "start", "--socket", str(code), "-m", _DEFINITIONS)
        # Opening the storage creates its tables. Do it now, or the daemon and the webserver would collide.
        dagster.instance().dispose()
        while not code.exists():
            processes.check()
            time.sleep(0.05)
        spawn("daemon", "dagster._daemon", "run")
        spawn("webserver", "dagster_webserver", "--host", LOOPBACK, "--port", str(port))
        yield dagster


@contextmanager
def idle_deployment(
    properties: Path, server: EmbeddedPostgres, port: int, settings: Mapping[str, object] | None = None
) -> Iterator[Deployment]:
    """Creates an instance with its storage, but starts no program. `settings` replace our dagster.yaml."""
    storage = server.create_database(f"dagster_{secrets.token_hex(4)}")
    with ProcessGroups() as processes:
        home = processes.directory
        in_postgres = {"storage": {"postgres": {"postgres_url": {"env": _STORAGE_VARIABLE}}}}
        (home / "dagster.yaml").write_text(
            yaml.safe_dump({**(settings or our_instance_settings()), **in_postgres})
        )
        environment = {
            "DAGSTER_HOME": str(home),
            _STORAGE_VARIABLE: storage.url(_SCHEME),
            PATH_VARIABLE: str(properties.absolute()),
        }
        yield Deployment(processes, storage, port, environment)


def our_instance_settings() -> dict[str, Any]:
    return dict(yaml.safe_load(files("archive_pipeline.defs").joinpath("dagster.yaml").read_bytes()))
