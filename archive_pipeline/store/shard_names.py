"""The names that one shard's etalons have."""

from archive_pipeline.postgres.database import Database
from archive_pipeline.store.new_names import names_after
from archive_pipeline.store.shard import BY_INDEX, LiveShard


def names_on(database: Database, shard: LiveShard) -> set[str]:
    """This reads every etalon, as `name` has no index, but in short transactions."""
    found: set[str] = set()
    lsn = -(2**63)
    while True:
        with database.reading(BY_INDEX) as transaction:
            names = names_after(transaction, shard, lsn)
        if not names:
            return found
        found.update(filter(None, names))
        lsn = max(names.values())
