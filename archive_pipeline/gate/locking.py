"""Timeouts for the live transactions that lock rows, so that the platform never waits long for us.

We never wait for a live row. If our process or its network hangs, the server frees our row locks after a few
seconds.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.postgres.locks import Side, queue_for_shard
from archive_pipeline.postgres.transaction import ServerSettings, Transaction
from archive_pipeline.store.layout import confirm_layout
from archive_pipeline.store.store import LiveShard, Store

_ROW_LOCKS_FREED_AFTER_MS = 4000

# The largest batch, unless it is a single row.
MOST_BYTES = 16 * 2**20


def row_lock_timeouts(size: int) -> ServerSettings:
    """Returns the timeouts for a transaction that locks `size` bytes of live rows."""
    # Only a single huge row makes a batch larger than MOST_BYTES, and it needs time in proportion.
    timeout = int(_ROW_LOCKS_FREED_AFTER_MS * max(1, size / MOST_BYTES / 2))
    return {
        **BY_INDEX,
        "lock_timeout": "2ms",
        "statement_timeout": timeout,
        "idle_in_transaction_session_timeout": timeout,
        "tcp_user_timeout": timeout,
    }


@contextmanager
def exclusive_live_transaction(
    store: Store, shard: LiveShard, size: int, *, stoppable: bool = True
) -> Iterator[Transaction]:
    """Begins a live transaction that writes `size` bytes, and keeps our other operations out of the shard.

    The caller must have locked the archive's side first.
    """
    with store.database(shard).writing(receives_rows=True, stoppable=stoppable) as live:
        queue_for_shard(live, Side.LIVE, shard.kind, shard.number)
        live.set(row_lock_timeouts(size))
        confirm_layout(live, shard)
        yield live
