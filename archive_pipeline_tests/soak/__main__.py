"""Random faults against every command that moves or erases rows, while the platform writes.

    python -m archive_pipeline_tests.soak [--faults 1000] [--seed 1]

The seed fixes the stores and the faults. What each fault meets depends on the machine's timing.
"""

import argparse
import hashlib
import hmac
import random
import secrets
import tempfile
import time
from base64 import b64encode
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

from psycopg import sql

from archive_pipeline.demo.server import SUPERUSER, EmbeddedPostgres
from archive_pipeline_tests.soak.round import Round
from archive_pipeline_tests.support.cluster import SETTINGS, Cluster
from archive_pipeline_tests.support.factory import StoreFactory, Templates
from archive_pipeline_tests.support.store import query

FAULTS_PER_ROUND = 100


def soak(faults, seed):
    dice, totals, began = random.Random(seed), Counter(), time.monotonic()
    with ExitStack() as stack:
        *live, archive = [stack.enter_context(Cluster()) for _ in range(3)]
        twin_server = stack.enter_context(EmbeddedPostgres(SETTINGS))
        for server in (twin_server, archive.primary, *(cluster.primary for cluster in live)):
            make_logins_cheap(server)
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        directories = SimpleNamespace(mktemp=lambda name: Path(tempfile.mkdtemp(name, dir=directory)))
        try:
            while (left := faults - totals["faults"]) > 0:
                with ExitStack() as cleanup:
                    make_store = StoreFactory(Templates(twin_server), directories, cleanup)
                    Round(live, archive, make_store, dice.random(), totals).play(min(left, FAULTS_PER_ROUND))
                for cluster in (*live, archive):
                    cluster.drop_databases()
                totals["rounds"] += 1
                print(
                    f"{totals['faults']:,} faults in {time.monotonic() - began:.0f} s: "
                    "nothing lost, nothing erased by mistake, no read changed.",
                    flush=True,
                )
        finally:
            totals["seconds"] = round(time.monotonic() - began)
            for name, count in sorted(totals.items()):
                print(f"{count:>8,}  {name}", flush=True)


def make_logins_cheap(server):
    """The soak connects dozens of times a second. The password is random, so one round of SCRAM is enough."""
    salt = secrets.token_bytes(16)
    salted = hashlib.pbkdf2_hmac("sha256", server.password.encode(), salt, 1)
    client_key, server_key = (hmac.digest(salted, name, "sha256") for name in (b"Client Key", b"Server Key"))
    parts = (b64encode(part).decode() for part in (salt, hashlib.sha256(client_key).digest(), server_key))
    verifier = "SCRAM-SHA-256$1:{}${}:{}".format(*parts)
    query(server.database(), sql.SQL("ALTER ROLE {} PASSWORD {}").format(sql.Identifier(SUPERUSER), verifier))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    soak(**vars(parser.parse_args()))
