"""A real PgBouncer in transaction mode."""

import os
import shutil
from dataclasses import replace

from archive_pipeline.demo.sandbox import LOOPBACK, Sandbox, free_port
from archive_pipeline_tests.support.waiting import wait_until


def find_pgbouncer():
    return shutil.which("pgbouncer", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))


class PgBouncer:
    """Pools every database of one server, for that `Database`'s user. `database` is the way through it."""

    def __init__(self, database, settings):
        self._target = database
        self._settings = settings
        self.port = free_port()
        self.database = self.route(database)

    def route(self, database):
        """The way through the pooler to another database of the same server."""
        return replace(database, port=self.port)

    def __enter__(self):
        program = find_pgbouncer()
        assert program, "This test needs PgBouncer: install the package pgbouncer."
        self.sandbox = Sandbox()
        try:
            process = self.sandbox.spawn(program, self._write_configuration())
            wait_until(lambda: "process up" in self.sandbox.log() or process.poll() is not None, "PgBouncer")
            assert process.poll() is None, self.sandbox.log()
        except BaseException:
            self.sandbox.close()
            raise
        self._process = process
        return self

    def __exit__(self, *_):
        self._process.kill()
        self.sandbox.close()

    def _write_configuration(self):
        target = self._target
        settings = {
            "listen_addr": LOOPBACK,
            "listen_port": self.port,
            "unix_socket_dir": "",
            "pool_mode": "transaction",
            # Successive transactions get different server connections, which exposes session state.
            "server_round_robin": 1,
            "auth_type": "scram-sha-256",
            "auth_file": self.sandbox.write("users", f'"{target.user}" "{target.password}"\n'),
            "admin_users": target.user,
        } | self._settings
        lines = ["[databases]", f"* = host={target.host} port={target.port}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        return self.sandbox.write("pgbouncer.ini", "\n".join([*lines, ""]))
