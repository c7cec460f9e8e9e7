import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from dagster import DagsterInstance

from archive_pipeline.defs.names import CELERY_VARIABLE
from archive_pipeline.defs.sensors.webhook import URL_VARIABLE
from archive_pipeline.settings.system import PATH_VARIABLE


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch, tmp_path):
    monkeypatch.setenv(PATH_VARIABLE, str(tmp_path / "backend.properties"))
    monkeypatch.delenv(URL_VARIABLE, raising=False)
    monkeypatch.delenv(CELERY_VARIABLE, raising=False)


@pytest.fixture
def located(store, monkeypatch):
    """The `store`, with an archive, as the one that the definitions work on."""
    monkeypatch.setenv(PATH_VARIABLE, str(store.configure()))
    return store


@pytest.fixture(scope="session")
def _new_storage(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dagster")
    DagsterInstance.local_temp(str(directory), overrides={"telemetry": {"enabled": False}}).dispose()
    return directory


@pytest.fixture
def instance(tmp_path, _new_storage):
    """A Dagster instance in SQLite, with no daemon."""
    shutil.copytree(_new_storage, tmp_path, dirs_exist_ok=True)
    with DagsterInstance.local_temp(str(tmp_path), overrides={"telemetry": {"enabled": False}}) as instance:
        yield instance


@pytest.fixture(scope="module")
def webhook():
    """A server that keeps what is `posted` to its `url`, and answers with its `status`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if server.status == 200:
                server.posted.append(body)
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posted, server.status, server.token = [], 200, "s3cret-token"
        server.url = f"http://127.0.0.1:{server.server_port}/hooks/{server.token}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()
