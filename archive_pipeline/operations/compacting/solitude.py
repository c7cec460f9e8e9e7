"""Keeping our other operations out while a partition is rewritten, by holding all of the cluster's slots.

They then wait as they would for any slot: with no transaction, and for as long as it takes.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from archive_pipeline.operations.compacting.repack_process import PROGRAM
from archive_pipeline.operations.pacing.slots import CLUSTER_LOCK_CLASS
from archive_pipeline.operations.reporting.observer import Observer
from archive_pipeline.operations.site import Site
from archive_pipeline.postgres.database import KEEPALIVES
from archive_pipeline.postgres.locks import lock_class
from archive_pipeline.postgres.statements import statements_beside

_POLL_SECONDS = 0.01
_SETTINGS: dict[str, str | int] = {
    "idle_in_transaction_session_timeout": 0,
    **KEEPALIVES,
    # pg_repack waits for every older transaction to end, but for those that bear its name.
    "application_name": PROGRAM,
}
_SQL = statements_beside(__file__)


@contextmanager
def every_slot(site: Site, observer: Observer) -> Iterator[None]:
    limit = (site.reread_settings() or site.settings).cluster_threads
    gather = _SQL["gather"].format(
        compaction=lock_class("compaction"), cluster=CLUSTER_LOCK_CLASS, limit=limit
    )
    # After a stop the slots are held a little longer, while pg_repack's trigger is removed.
    with site.store.home.reading(_SETTINGS, stoppable=False) as home:
        if not home.value(gather):
            observer.notice("Waiting: another operation has a block in flight.")
            while not home.value(gather):
                site.stop.sleep(_POLL_SECONDS)
        yield
