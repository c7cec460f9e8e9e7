"""The system parameters: what backend.properties says, checked."""

import os
from dataclasses import dataclass
from pathlib import Path

from archive_pipeline.errors import Refusal
from archive_pipeline.settings.keys import Key
from archive_pipeline.settings.nodes import FORMAT, Node
from archive_pipeline.settings.properties_file import PropertiesFile
from archive_pipeline.settings.reader import Reader

PATH_VARIABLE = "ARCHIVE_PIPELINE_PROPERTIES"
MAX_THREADS = 256
MAX_SHARDS = 65_536
MAX_POOL_SIZE = 10_000

_RESERVED_SCHEMAS = {
    "org_unidata_mdm_data": "the platform's own schema",
    "archive_pipeline": "our schema on live node 0",
    "public": "a schema that everyone shares",
    "information_schema": "a schema of PostgreSQL's",
}


@dataclass(frozen=True)
class PoolSize:
    minimum: int
    maximum: int


@dataclass(frozen=True)
class Settings:
    path: Path
    live_nodes: tuple[Node, ...]
    shards: int
    archive_nodes: tuple[Node, ...]
    truncate: bool
    threads: int
    cluster_threads: int
    ignored_standbys: frozenset[str]
    data_pool: PoolSize
    classifiers_pool: PoolSize
    data_schema: str
    classifiers_schema: str
    classifiers_live_schema: str | None
    warnings: tuple[str, ...]


def properties_path(explicit: Path | None = None) -> Path:
    """Where backend.properties is. Links stay unresolved, as a mounted volume swaps their targets."""
    path = explicit or Path(os.getenv(PATH_VARIABLE) or "backend.properties")
    try:
        return path.expanduser().absolute()
    except RuntimeError:
        raise Refusal(f"Can't find the home directory that {path} starts with.") from None


def load_settings(path: Path) -> Settings:
    """Reads the file anew. One refusal lists everything that is wrong with it."""
    reader = Reader(read_properties(path))
    live_schema = reader.schema(Key.CLASSIFIERS_LIVE_SCHEMA) or None
    settings = Settings(
        path=path,
        live_nodes=_live_nodes(reader),
        shards=reader.number(Key.SHARDS, 1, MAX_SHARDS),
        archive_nodes=reader.nodes(Key.ARCHIVE_NODES),
        truncate=reader.boolean(Key.TRUNCATE),
        threads=reader.number(Key.THREADS, 1, MAX_THREADS),
        cluster_threads=reader.number(Key.CLUSTER_THREADS, 1, MAX_THREADS),
        ignored_standbys=reader.names(Key.IGNORED_STANDBYS),
        data_pool=_pool_size(reader, Key.DATA_MIN_POOL, Key.DATA_MAX_POOL),
        classifiers_pool=_pool_size(reader, Key.CLASSIFIERS_MIN_POOL, Key.CLASSIFIERS_MAX_POOL),
        data_schema=_archive_schema(reader, Key.DATA_SCHEMA, live_schema),
        classifiers_schema=_archive_schema(reader, Key.CLASSIFIERS_SCHEMA, live_schema),
        classifiers_live_schema=live_schema,
        warnings=reader.warnings(),
    )
    if reader.problems:
        problems = [f"{key}: {problem}" for key, problem in reader.problems.items()]
        # A mistyped key, which is only a warning, is often the cause of a problem.
        raise Refusal("\n  ".join([f"{path} can't be used:", *problems, *settings.warnings]))
    return settings


def read_properties(path: Path) -> PropertiesFile:
    try:
        return PropertiesFile.read(path)
    except Refusal as refusal:
        if os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises when a directory can't be entered.
            raise
        raise Refusal(
            f"{refusal} Name the platform's backend.properties with --properties FILE or {PATH_VARIABLE}."
        ) from None


def shown_parameters(settings: Settings) -> dict[Key, str]:
    """The system parameters that the UI shows, without passwords."""
    return {
        Key.ARCHIVE_NODES: ", ".join(map(str, settings.archive_nodes)) or "unset",
        Key.TRUNCATE: str(settings.truncate).lower(),
        Key.THREADS: str(settings.threads),
        Key.CLUSTER_THREADS: str(settings.cluster_threads),
    }


def _live_nodes(reader: Reader) -> tuple[Node, ...]:
    nodes = reader.nodes(Key.NODES)
    if not nodes:
        reader.complain(
            Key.NODES, f"It is required: list the live nodes as {FORMAT}, in a file saved as UTF-8."
        )
    return nodes


def _pool_size(reader: Reader, min_key: Key, max_key: Key) -> PoolSize:
    size = PoolSize(reader.number(min_key, 0, MAX_POOL_SIZE), reader.number(max_key, 1, MAX_POOL_SIZE))
    if size.minimum > size.maximum and max_key not in reader.problems:
        reader.complain(
            min_key, f"It is {size.minimum}, above {max_key.short_name}, which is {size.maximum}."
        )
    return size


def _archive_schema(reader: Reader, key: Key, live_schema: str | None) -> str:
    schema = reader.schema(key)
    folded = schema.lower()
    if not schema:
        reader.complain(key, f"It is empty. Name a schema, or remove the line to use {key.default}.")
    elif schema == live_schema:
        reader.complain(key, f"{schema} is the platform's own schema. Give the archive one to itself.")
    elif folded in _RESERVED_SCHEMAS:
        reader.complain(key, f"{schema} is {_RESERVED_SCHEMAS[folded]}. Give the archive one to itself.")
    elif folded.startswith("pg_"):
        reader.complain(key, "PostgreSQL keeps the names that start with pg_ for itself. Choose another.")
    return schema
