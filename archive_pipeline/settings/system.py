"""The system parameters: the keys of backend.properties that we read, and their checked values."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Self, TypeVar

from archive_pipeline.advice import Advice
from archive_pipeline.errors import Refusal, nearest
from archive_pipeline.settings.cold import ColdLocation, parse_endpoint, parse_location
from archive_pipeline.settings.nodes import AS_LISTED, FORMAT, Login, Node, parse_nodes
from archive_pipeline.settings.properties import PropertiesFile, References

Value = TypeVar("Value")

PREFIX = "com.universe.mdm.hpe.job.archive.vistory."

PATH_VARIABLE = "ARCHIVE_PIPELINE_PROPERTIES"
MAX_THREADS = 256
MAX_SHARDS = 65_536
MAX_POOL_SIZE = 10_000
MAX_DAYS = 100_000

_RESERVED_SCHEMAS = {
    "org_unidata_mdm_data": "the platform's own schema",
    "archive_pipeline": "our schema on live node 0",
    "public": "a schema that everyone shares",
    "information_schema": "a schema of PostgreSQL's",
}

MAX_IDENTIFIER_BYTES = 63

_COMMENT = re.compile(r"\s[#!](?!\[)")
_NO_COMMENTS = "A comment needs a line of its own."


class Key(StrEnum):
    """A system parameter. Its value is the property's full name."""

    default: str | None
    meaning: str

    def __new__(cls, name: str, default: str | None = None, meaning: str = "") -> Self:
        key = str.__new__(cls, name)
        key._value_ = name
        key.default = default
        key.meaning = meaning
        return key

    NODES = "org.unidata.mdm.data.nodes", None, "The live store's nodes. Required."
    SHARDS = (
        "org.unidata.mdm.data.shards",
        "32",
        "The number of shards. Must equal the store's. After a resharding, run adopt.",
    )
    LIVE_USER = (
        PREFIX + "data.live.user",
        None,
        "Our user on every live node, in place of the list's. The list's password is then never used.",
    )
    LIVE_PASSWORD = (
        PREFIX + "data.live.password",
        None,
        "Our password on every live node, in place of the list's. It may be a reference.",
    )
    ARCHIVE_NODES = PREFIX + "data.nodes", None, "The archive's nodes, in the format of the live store's."
    COLD_URL = (
        PREFIX + "data.cold.url",
        None,
        "Where a freeze keeps its Parquet files: s3://bucket/prefix, or a directory inside a disk or volume. "
        "Never name the mount point itself, which also exists when the disk is missing.",
    )
    COLD_ENDPOINT = (
        PREFIX + "data.cold.endpoint",
        None,
        "The address of an S3 server other than Amazon's, such as https://minio:9000.",
    )
    TRUNCATE = (
        PREFIX + "data.truncate",
        "false",
        "Delete permanently instead of archiving. Overrides data.nodes.",
    )
    KEEP_DAYS = (
        PREFIX + "data.keep.days",
        "30",
        "Reads of a past state stay correct for this many last days, unless an operation sets keep_days.",
    )
    THREADS = (
        PREFIX + "data.threads",
        "1",
        "The maximum number of blocks in flight on one worker host, over all operations.",
    )
    CLUSTER_THREADS = (
        PREFIX + "data.threads.cluster",
        "1",
        "The maximum number of blocks in flight on all hosts together.",
    )
    IGNORED_STANDBYS = (
        PREFIX + "data.standbys.ignore",
        None,
        "Standbys that will never be promoted, by application_name or slot. No batch waits for their flush.",
    )
    DATA_MIN_POOL = (
        PREFIX + "data.nodes.minPoolSize",
        "1",
        "The minimum number of connections to an archive node for records and relations.",
    )
    DATA_MAX_POOL = (
        PREFIX + "data.nodes.maxPoolSize",
        "4",
        "The maximum number of connections to an archive node for records and relations.",
    )
    CLASSIFIERS_MIN_POOL = (
        PREFIX + "classifiers.nodes.minPoolSize",
        "1",
        "The minimum number of connections to an archive node for classifications.",
    )
    CLASSIFIERS_MAX_POOL = (
        PREFIX + "classifiers.nodes.maxPoolSize",
        "4",
        "The maximum number of connections to an archive node for classifications.",
    )
    DATA_SCHEMA = (
        PREFIX + "data.schema",
        "com_universe_mdm_hpe_job_archive_vistory_data",
        "The archive's schema for records, relations and the journal.",
    )
    CLASSIFIERS_SCHEMA = (
        PREFIX + "classifiers.schema",
        "com_universe_mdm_hpe_job_archive_vistory_classifiers",
        "The archive's schema for classifications.",
    )
    CLASSIFIERS_LIVE_SCHEMA = (
        PREFIX + "classifiers.live.schema",
        None,
        "The platform's schema of classifications. Found in the catalog when unset.",
    )

    @property
    def short_name(self) -> str:
        """The name without our prefix, such as `data.threads`."""
        return self.removeprefix(PREFIX)


_THREAD_LIMITS = (Key.THREADS, Key.CLUSTER_THREADS)
_NAMES_OF_2020 = {Key.NODES: "unidata.data.nodes", Key.SHARDS: "unidata.data.shards"}


@dataclass(frozen=True)
class PoolSize:
    minimum: int
    maximum: int


@dataclass(frozen=True)
class Settings:
    path: Path
    live_nodes: tuple[Node, ...]
    shards: int
    # The name under which the file has the number of shards.
    shards_key: str
    archive_nodes: tuple[Node, ...]
    cold: ColdLocation | None
    truncate: bool
    keep_days: int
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
    """Returns the path of backend.properties. Links stay unresolved, as a mounted volume swaps them."""
    path = explicit or Path(os.getenv(PATH_VARIABLE) or "backend.properties")
    try:
        return path.expanduser().absolute()
    except RuntimeError:
        raise Refusal(f"Can't find the home directory that {path} starts with.") from None


def load_settings(path: Path, *, despite_limits: bool = False) -> Settings:
    """Reads and checks the file. One refusal lists everything that is wrong with it.

    `despite_limits` lets an invalid thread limit pass. It is for lookups, and for an operation that has
    begun.
    """
    reader = SettingsReader(read_properties(path))
    live_schema = reader.schema(Key.CLASSIFIERS_LIVE_SCHEMA) or None
    settings = Settings(
        path=path,
        live_nodes=_live_nodes(reader),
        shards=reader.under_either_name(Key.SHARDS, partial(reader.number, lowest=1, highest=MAX_SHARDS)),
        shards_key=reader.name(Key.SHARDS),
        archive_nodes=reader.nodes(Key.ARCHIVE_NODES),
        cold=_cold_location(reader, path.parent),
        truncate=reader.boolean(Key.TRUNCATE),
        keep_days=reader.number(Key.KEEP_DAYS, 0, MAX_DAYS),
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
    if reader.problems.keys() - (_THREAD_LIMITS if despite_limits else ()):
        problems = [f"{reader.name(key)}: {problem}" for key, problem in reader.problems.items()]
        # A mistyped key, which is only a warning, is often the cause of a problem.
        raise Refusal("\n  ".join([f"{path} can't be used:", *problems, *settings.warnings]))
    return settings


def thread_limit_problem(path: Path) -> str | None:
    """Returns what is wrong with the thread limits, if anything. It ignores the rest of the file."""
    reader = SettingsReader(read_properties(path))
    for key in _THREAD_LIMITS:
        reader.number(key, 1, MAX_THREADS)
    return next(
        (f"{key.short_name} is not valid. {problem}" for key, problem in reader.problems.items()), None
    )


def read_properties(path: Path) -> PropertiesFile:
    try:
        return PropertiesFile.read(path)
    except Refusal as refusal:
        if os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises when a directory can't be entered.
            raise
        raise Refusal(f"{refusal} {Advice.NAME_PROPERTIES}") from None


def shown_parameters(settings: Settings) -> dict[Key, str]:
    """Returns the system parameters that the UI shows, without passwords."""
    return {
        Key.ARCHIVE_NODES: ", ".join(map(str, settings.archive_nodes)) or "unset",
        Key.TRUNCATE: str(settings.truncate).lower(),
        Key.KEEP_DAYS: str(settings.keep_days),
        Key.THREADS: str(settings.threads),
        Key.CLUSTER_THREADS: str(settings.cluster_threads),
    }


def shown_by_short_name(settings: Settings) -> dict[str, str]:
    """Returns `shown_parameters` as the asset archive_system_parameters has them in its metadata."""
    return {key.short_name: value for key, value in shown_parameters(settings).items()}


class SettingsReader:
    """Reads and checks the values of a properties file, and collects their problems.

    A key with a problem yields a stand-in value, so look at `problems` before using any.
    """

    def __init__(self, file: PropertiesFile) -> None:
        self._entries = file.entries
        self._values = dict(self._entries)
        # The keys that are read under their 2020 names.
        self._old_names = {
            key: old
            for key, old in _NAMES_OF_2020.items()
            if old in self._values and not self._values.get(key)
        }
        self.problems: dict[Key, str] = {}

    def name(self, key: Key) -> str:
        """Returns the key as the file spells it."""
        return self._old_names.get(key, key.value)

    def has(self, key: Key) -> bool:
        return self.name(key) in self._values

    def under_either_name(self, key: Key, read: Callable[[Key], Value]) -> Value:
        """Reads a key that has a 2020 name too. If the file has both, they must mean the same."""
        value, old = read(key), _NAMES_OF_2020[key]
        if key not in self.problems and key not in self._old_names and self._values.get(old):
            self._old_names[key] = old
            if read(key) != value:
                self.complain(key, f"It is the 2020 name of {key}, which has another value. Remove one.")
            if key not in self.problems:
                del self._old_names[key]
        return value

    def complain(self, key: Key, problem: str) -> None:
        """Records a key's first problem; later ones follow from it."""
        self.problems.setdefault(key, problem)

    def number(self, key: Key, lowest: int, highest: int) -> int:
        text = self._text(key)
        if re.fullmatch(r"\+?[0-9]{1,9}", text) and lowest <= int(text) <= highest:
            return int(text)
        self._expected(key, f"a whole number from {lowest} to {highest}")
        return lowest

    def boolean(self, key: Key) -> bool:
        text = self._text(key).lower()
        if text not in ("true", "false"):
            self._expected(key, "true or false")
        return text == "true"

    def names(self, key: Key) -> frozenset[str]:
        text = self._text(key)
        if _COMMENT.search(text):
            self.complain(key, _NO_COMMENTS)
        return frozenset(filter(None, (name.strip().strip("\"'") for name in text.split(","))))

    def schema(self, key: Key) -> str:
        text = self._text(key)
        if _COMMENT.search(text):
            self.complain(key, _NO_COMMENTS)
        elif re.fullmatch(r"([\"']).*\1", text) or not text.isprintable():
            self.complain(key, "Write the schema's name without quotes or invisible characters.")
        elif len(text.encode()) > MAX_IDENTIFIER_BYTES:
            self.complain(key, f"It is longer than PostgreSQL's {MAX_IDENTIFIER_BYTES} bytes for a name.")
        return text

    def parsed(self, key: Key, parse: Callable[[str], Value]) -> Value | None:
        """Returns what `parse` makes of the key's value, or None if it is unset or refused."""
        text = self._text(key)
        try:
            if _COMMENT.search(text):
                raise Refusal(_NO_COMMENTS)
            # A stray backslash can pull in the next line, and a password with it.
            if PREFIX in text or Key.NODES in text:
                raise Refusal("It continues on the next line. Remove the \\ at the end of its line.")
            return parse(text) if text else None
        except Refusal as refusal:
            self.complain(key, str(refusal))
            return None

    def user(self, key: Key) -> str | None:
        if not self._written(key):
            return None
        text = self._text(key)
        # A user is shown in messages, and a stray backslash can pull in the next line, with its password.
        if "=" in text or PREFIX in text or not text.isprintable() or re.fullmatch(r"([\"']).*\1", text):
            self.complain(key, "Write only the user's name, with no quotes, and no \\ at the line's end.")
        elif _COMMENT.search(text):
            self.complain(key, _NO_COMMENTS)
        elif not text:
            self.complain(key, "Its reference is empty. Name a user, or remove the line to use the list's.")
        return text or "unknown"

    def password(self, key: Key) -> str | None:
        if not (written := self._written(key)):
            return None
        try:
            return References(self._values).resolve_password(written)
        except Refusal as refusal:
            self.complain(key, str(refusal))
            return ""

    def nodes(self, key: Key, login: Login = AS_LISTED) -> tuple[Node, ...]:
        # Without its backslash, the list's next line is a property named after the node's number.
        for (name, _), (next_name, next_value) in pairwise(self._entries):
            if name == self.name(key) and re.fullmatch(r",?[0-9]+", next_name) and "@" in next_value:
                self.complain(
                    key, "The list is incomplete. End each line but its last with \\ and no space after."
                )
        try:
            return parse_nodes(self._written(key), References(self._values), login)
        except Refusal as refusal:
            self.complain(key, str(refusal))
            return ()

    def warnings(self) -> tuple[str, ...]:
        """Returns a warning for each key of ours that is repeated, misspelled or unknown."""
        known = {*Key, *_NAMES_OF_2020.values()}
        short_names = [key.short_name for key in Key if key.startswith(PREFIX)]
        warnings = []
        for name, value in self._entries:
            if name in known:
                if value != self._values[name]:
                    warnings.append(
                        f"{name} is set more than once, to different values. The last one is used."
                    )
            elif name in short_names and PREFIX + name not in self._values:
                warnings.append(f"{name} is ignored. Write its full name, {PREFIX}{name}.")
            elif name.lower().startswith(Key.LIVE_PASSWORD):
                # With no separator, the password is a part of the key.
                warnings.append(
                    f"A line that begins like {Key.LIVE_PASSWORD} is ignored. Check its key and =."
                )
            elif name.lower().startswith(PREFIX):
                shown = name if name.isprintable() else ascii(name)
                advice = nearest(name[len(PREFIX) :], short_names)
                warnings.append(f"{shown} is not a key that this release knows, so it is ignored. {advice}")
        return tuple(dict.fromkeys(warnings))

    def _written(self, key: Key) -> str:
        """Returns the value as the file has it, or the default."""
        return self._values.get(self.name(key), key.default or "")

    def _text(self, key: Key) -> str:
        """Returns the value with its references resolved."""
        try:
            return References(self._values).resolve(self._written(key)).strip()
        except Refusal as refusal:
            self.complain(key, str(refusal))
            return ""

    def _expected(self, key: Key, expectation: str) -> None:
        written = self._written(key)
        # Only a plain word is quoted: a stray backslash can pull in the next line, and a password with it.
        found = f", not {written!r}" if re.fullmatch(r"[\w\"'.,;+-]{0,20}", written) else ""
        hint = f" {_NO_COMMENTS}" if _COMMENT.search(written) else ""
        self.complain(key, f"It must be {expectation}{found}.{hint}")


def _live_nodes(reader: SettingsReader) -> tuple[Node, ...]:
    user, password = reader.user(Key.LIVE_USER), reader.password(Key.LIVE_PASSWORD)
    # The list's password belongs to the list's user. With an empty one, libpq looks in .pgpass.
    login = Login(user, password or "") if user else Login(None, password)
    nodes = reader.under_either_name(Key.NODES, partial(reader.nodes, login=login))
    if not nodes:
        reader.complain(
            Key.NODES, f"It is required: list the live nodes as {FORMAT}, in a file saved as UTF-8."
        )
    return nodes


def _cold_location(reader: SettingsReader, beside: Path) -> ColdLocation | None:
    endpoint = reader.parsed(Key.COLD_ENDPOINT, parse_endpoint)
    return reader.parsed(Key.COLD_URL, lambda url: parse_location(url, endpoint, beside))


def _pool_size(reader: SettingsReader, min_key: Key, max_key: Key) -> PoolSize:
    size = PoolSize(reader.number(min_key, 0, MAX_POOL_SIZE), reader.number(max_key, 1, MAX_POOL_SIZE))
    if size.minimum > size.maximum and max_key not in reader.problems:
        reader.complain(
            min_key, f"It is {size.minimum}, above {max_key.short_name}, which is {size.maximum}."
        )
    return size


def _archive_schema(reader: SettingsReader, key: Key, live_schema: str | None) -> str:
    schema = reader.schema(key)
    folded = schema.lower()
    if not schema:
        reader.complain(key, f"It is empty. Name a schema, or remove the line to use {key.default}.")
    elif schema == live_schema:
        reader.complain(key, f"{schema} is the platform's own schema. Give the archive a separate schema.")
    elif folded in _RESERVED_SCHEMAS:
        reader.complain(key, f"{schema} is {_RESERVED_SCHEMAS[folded]}. Give the archive a separate schema.")
    elif folded.startswith("pg_"):
        reader.complain(key, "PostgreSQL keeps the names that start with pg_ for itself. Choose another.")
    return schema
