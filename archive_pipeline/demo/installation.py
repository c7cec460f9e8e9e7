"""A made-up installation on the embedded server: a store, an empty archive and cold tier, and settings."""

import os
from dataclasses import dataclass
from pathlib import Path

import javaproperties

from archive_pipeline.demo.programs import BIN_VARIABLE
from archive_pipeline.demo.server import EmbeddedDatabase, EmbeddedPostgres
from archive_pipeline.demo.store import PlatformStore, Recipe, generate
from archive_pipeline.execution import operations_file
from archive_pipeline.settings.system import Key

RECIPE = Recipe(etalons=200, revisions=80, payloads="attributes")
SHARDS = 2
# The data is thrown away, and autovacuum would disturb the timed reads.
SERVER_SETTINGS = {"fsync": "off", "autovacuum": "off", "jit": "off"}
# Variables with these prefixes are meant for the user's own databases and Dagster.
REAL_DEPLOYMENT = ("PG", "DAGSTER_", "ARCHIVE_PIPELINE_")

_OPERATIONS = """\
operations:
  preview:
    parameters:
      dry_run: true
  persons:
    parameters:
      registries: person
      archive_classifications: false
  nightly:
    cron: "0 1 * * *"
    timezone: Europe/Moscow
    parameters:
      keep_single_period: 3
      keep_multi_period: 5
"""


@dataclass(frozen=True)
class DemoInstallation:
    server: EmbeddedPostgres
    store: PlatformStore
    archive: EmbeddedDatabase
    cold: Path
    properties: Path


def install(server: EmbeddedPostgres, recipe: Recipe = RECIPE) -> DemoInstallation:
    """Creates the databases and the settings. The files are in the server's sandbox, and go with it."""
    live, archive = server.create_database("unidata"), server.create_database("archive")
    store = PlatformStore((live,), SHARDS)
    generate(store, recipe)
    cold = server.sandbox.directory / "cold"
    cold.mkdir()
    properties: dict[str, str] = {
        Key.NODES: live.node(),
        Key.SHARDS: str(SHARDS),
        Key.ARCHIVE_NODES: archive.node(),
        Key.COLD_URL: str(cold),
        Key.THREADS: "2",
        Key.CLUSTER_THREADS: "2",
    }
    server.sandbox.write(operations_file.FILE_NAME, _OPERATIONS)
    path = server.sandbox.write("backend.properties", javaproperties.dumps(properties, timestamp=False))
    return DemoInstallation(server, store, archive, cold, path)


def forget_real_deployment() -> None:
    """Removes the variables of `REAL_DEPLOYMENT` from the environment of this process and its children."""
    for name in list(os.environ):
        if name.startswith(REAL_DEPLOYMENT) and name != BIN_VARIABLE:
            del os.environ[name]
