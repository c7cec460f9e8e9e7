"""Servers for tests, which cost less to create and to log in to than the demo's."""

import atexit
import hashlib
import hmac
import secrets
from base64 import b64encode
from dataclasses import replace
from functools import cache

from psycopg import sql

from archive_pipeline.demo.server import SUPERUSER, EmbeddedPostgres

_FIRST_VERSION_WITH_SCRAM_ITERATIONS = 160000


class QuickPostgres(EmbeddedPostgres):
    """Starts from a copy of a new cluster, since initdb takes longer than most tests."""

    def __enter__(self):
        super().__enter__()
        try:
            _set_password(replace(self.database(), password=_new_cluster().password), self.password)
        except BaseException:
            self.sandbox.close()
            raise
        return self

    def _create_cluster(self):
        self.sandbox.run("cp", "-R", _new_cluster().data_directory, self.data_directory)


@cache
def _new_cluster():
    """Returns a stopped server, whose files stay until this process ends."""
    server = EmbeddedPostgres({"fsync": "off"}).__enter__()
    atexit.register(server.sandbox.close)
    _set_password(server.database(), server.password)
    with server.connect() as connection:
        if connection.info.server_version >= _FIRST_VERSION_WITH_SCRAM_ITERATIONS:
            # This makes the logins of the roles that tests create as cheap as the superuser's.
            connection.execute("ALTER SYSTEM SET scram_iterations = 1")
    server.stop()
    return server


def _set_password(database, password):
    """Gives the superuser a password with one round of SCRAM, in place of 4,096 at every login."""
    salt = secrets.token_bytes(16)
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, 1)
    client_key, server_key = (hmac.digest(salted, name, "sha256") for name in (b"Client Key", b"Server Key"))
    parts = (b64encode(part).decode() for part in (salt, hashlib.sha256(client_key).digest(), server_key))
    verifier = "SCRAM-SHA-256$1:{}${}:{}".format(*parts)
    # The password must outlast a crash, whatever the server's settings are.
    with database.connect(options="-c synchronous_commit=local") as connection:
        connection.execute(sql.SQL("ALTER ROLE {} PASSWORD {}").format(sql.Identifier(SUPERUSER), verifier))
