"""The keys of backend.properties that we read, with their defaults and meanings."""

from enum import StrEnum
from typing import Self

PREFIX = "com.universe.mdm.hpe.job.archive.vistory."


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
        "The number of shards. Must equal the store's and the archive's.",
    )
    ARCHIVE_NODES = PREFIX + "data.nodes", None, "The archive's nodes, in the format of the live store's."
    TRUNCATE = (
        PREFIX + "data.truncate",
        "false",
        "Delete for good in place of archiving. Wins over data.nodes.",
    )
    THREADS = PREFIX + "data.threads", "1", "Most blocks in flight on one worker host, over all operations."
    CLUSTER_THREADS = PREFIX + "data.threads.cluster", "1", "Most blocks in flight on all hosts together."
    IGNORED_STANDBYS = (
        PREFIX + "data.standbys.ignore",
        None,
        "Standbys that will never be promoted, by application_name or slot. No batch waits for their flush.",
    )
    DATA_MIN_POOL = (
        PREFIX + "data.nodes.minPoolSize",
        "1",
        "Fewest connections to an archive node for records and relations.",
    )
    DATA_MAX_POOL = (
        PREFIX + "data.nodes.maxPoolSize",
        "4",
        "Most connections to an archive node for records and relations.",
    )
    CLASSIFIERS_MIN_POOL = (
        PREFIX + "classifiers.nodes.minPoolSize",
        "1",
        "Fewest connections to an archive node for classifications.",
    )
    CLASSIFIERS_MAX_POOL = (
        PREFIX + "classifiers.nodes.maxPoolSize",
        "4",
        "Most connections to an archive node for classifications.",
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
