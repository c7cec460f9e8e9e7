"""Keeping our other operations out while a partition is rewritten, by holding all of the cluster's slots.

They then wait as they would for any slot: with no transaction, and for as long as it takes.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from psycopg import sql

from archive_pipeline.operations.compacting.repack_process import PROGRAM
from archive_pipeline.operations.observer import Observer
from archive_pipeline.operations.site import Site
from archive_pipeline.operations.slots import CLUSTER_LOCK_CLASS
from archive_pipeline.postgres.database import KEEPALIVES
from archive_pipeline.postgres.locks import lock_class

_POLL_SECONDS = 0.01
_SETTINGS: dict[str, str | int] = {
    "idle_in_transaction_session_timeout": 0,
    **KEEPALIVES,
    # pg_repack waits for every older transaction to end, but for those that bear its name.
    "application_name": PROGRAM,
}
# Slots that were got are kept. The first lock stops two compactions from each keeping some.
_GATHER = sql.SQL("""
    SELECT CASE WHEN pg_try_advisory_xact_lock({compaction}, 0)
                THEN (SELECT bool_and(pg_try_advisory_xact_lock({cluster}, n))
                      FROM generate_series(0, {limit} - 1) AS n)
           END
""")


@contextmanager
def every_slot(site: Site, observer: Observer) -> Iterator[None]:
    limit = (site.reread_settings() or site.settings).cluster_threads
    gather = _GATHER.format(compaction=lock_class("compaction"), cluster=CLUSTER_LOCK_CLASS, limit=limit)
    # After a stop the slots are held a little longer, while pg_repack's trigger is removed.
    with site.store.home.reading(_SETTINGS, stoppable=False) as home:
        if not home.value(gather):
            observer.notice("Waiting: another operation has a block in flight.")
            while not home.value(gather):
                site.stop.sleep(_POLL_SECONDS)
        yield
