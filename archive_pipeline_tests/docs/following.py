"""Follows a page of the manual block by block, on real servers, as the user that the first run creates."""

import json
import shlex
import subprocess
import sys
import threading
from contextlib import contextmanager
from socketserver import StreamRequestHandler, UnixStreamServer
from tempfile import TemporaryDirectory

import javaproperties
import yaml

from archive_pipeline_tests.docs import forwarding
from archive_pipeline_tests.docs.pages import blocks
from archive_pipeline_tests.support.commands import SCRIPT, clean_environment, run_cli
from archive_pipeline_tests.support.properties import write_properties

FIRST_RUN = "docs/first-run.md"
PASSWORD = "p@ss:w,ord #1"
_OF_THE_SHELL = ("_", "LC_CTYPE", "OLDPWD", "PATH", "PWD", "SHLVL")


def psql(server, database, script):
    address = [f"--host={database.host}", f"--port={database.port}", f"--username={database.user}"]
    subprocess.run(
        [server.programs / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", *address, database.name],
        input=script.encode(),
        env=clean_environment({"PGPASSWORD": database.password}),
        check=True,
    )


def block_with(page, words):
    return next(text for _, text in blocks(page) if words in text)


class _ForwardedCommand(StreamRequestHandler):
    def handle(self):
        arguments, environment, cwd = json.loads(self.rfile.readline())
        # The shell sets these for itself, and the fork would not start with an unusual environment.
        env = {name: value for name, value in environment.items() if name not in _OF_THE_SHELL}
        result = run_cli(*arguments, env=env, cwd=cwd)
        self.wfile.write(json.dumps([result.returncode, result.stdout, result.stderr]).encode())


@contextmanager
def forked_commands():
    """Yields the definition of a shell function `archive-pipeline`: see forwarding.py."""
    with (
        TemporaryDirectory() as directory,
        UnixStreamServer(f"{directory}/socket", _ForwardedCommand) as server,
    ):
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        command = shlex.join([sys.executable, "-I", "-S", forwarding.__file__, server.server_address])
        try:
            yield f'archive-pipeline() {{ {command} "$@"; }}'
        finally:
            server.shutdown()


class Site:
    """A store, and what stands here for the hosts and paths of the manual's examples."""

    def __init__(self, store, server):
        self.store = store
        self.environment = {"DB_PASSWORD": PASSWORD, "PGPASSWORD": PASSWORD}
        self.programs = server.programs
        self.examples = {"/opt/archive-pipeline/bin": SCRIPT.parent, "/srv/archive-pipeline": store.directory}
        self.examples["shards=32"] = f"shards={store.shards}"
        self._servers = {}
        self.add_host("db-a", server, store.nodes[0])

    def add_host(self, host, server, database):
        self._servers[host] = server, database
        name = "unidata" if host == "db-a" else "archive"
        self.examples[f"{name}@{host}:5432"] = f"{database.name}@{database.host}:{database.port}"
        self.examples[f"--host={host}"] = f"--host={database.host} --port={database.port}"

    def server(self, host):
        return self._servers[host][0]

    def add_directory(self, example):
        self.examples[example] = directory = self.store.directory / example.lstrip("/")
        directory.mkdir(parents=True)
        return directory

    def localized(self, text):
        for example, real in self.examples.items():
            text = text.replace(example, str(real))
        return text

    def sql(self, host, script, database=None):
        """As a superuser. A role that the script creates gets `PASSWORD`."""
        server, usual = self._servers[host]
        script = script.replace(" LOGIN;", f" LOGIN PASSWORD '{PASSWORD}';")
        psql(server, server.database(database) if database else usual, script)

    def shell(self, script, expect=0):
        with forked_commands() as function:
            script = f"set -e; PATH={self.programs}:$PATH; {function}\n{self.localized(script)}"
            return self.store.cli("-c", script, program="bash", env=self.environment, expect=expect).output

    def shell_on(self, host, script):
        """As the system user of that host's server."""
        server = self.server(host)
        script = f"PATH={self.programs}:$PATH\n{self.localized(script)}"
        server.sandbox.run("bash", "-ec", script, PGDATA=str(server.data_directory), PGPASSWORD=PASSWORD)

    def set_properties(self, text, path=None):
        path = path or self.store.properties
        values = javaproperties.loads(path.read_text()) if path.exists() else {}
        write_properties(path, values | javaproperties.loads(self.localized(text)))

    def add_operations(self, text):
        path = self.store.directory / "operations.yaml"
        known = yaml.safe_load(path.read_text())["operations"] if path.exists() else {}
        path.write_text(yaml.safe_dump({"operations": known | yaml.safe_load(text)["operations"]}))


class Page:
    """Gives out the blocks in order. Its `with` fails if one was not used."""

    def __init__(self, name, section=None):
        self._left = blocks(name, section)

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        assert error or not self._left

    def next(self, language):
        found, text = self._left.pop(0)
        assert found == language, text
        return text
