"""Tests connect dozens of times a second, and SCRAM's 4,096 rounds would take a twentieth of their time."""

import hashlib
import hmac
import secrets
from base64 import b64encode

from psycopg import sql

from archive_pipeline.demo.server import SUPERUSER
from archive_pipeline_tests.support.store import query


def make_logins_cheap(server):
    """Returns the server. Its password is random, so one round is enough."""
    salt = secrets.token_bytes(16)
    salted = hashlib.pbkdf2_hmac("sha256", server.password.encode(), salt, 1)
    client_key, server_key = (hmac.digest(salted, name, "sha256") for name in (b"Client Key", b"Server Key"))
    parts = (b64encode(part).decode() for part in (salt, hashlib.sha256(client_key).digest(), server_key))
    verifier = "SCRAM-SHA-256$1:{}${}:{}".format(*parts)
    query(server.database(), sql.SQL("ALTER ROLE {} PASSWORD {}").format(sql.Identifier(SUPERUSER), verifier))
    return server
