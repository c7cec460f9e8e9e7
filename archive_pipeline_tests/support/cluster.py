"""A primary with an asynchronous standby, behind addresses that outlast a failover."""

import os
import signal
from contextlib import ExitStack

from archive_pipeline_tests.support.proxy import Proxy
from archive_pipeline_tests.support.replica import BaseBackup, Replica
from archive_pipeline_tests.support.servers import QuickPostgres
from archive_pipeline_tests.support.store import query

SETTINGS = {
    "fsync": "off",
    # A crash then loses any commit that did not ask to be durable.
    "synchronous_commit": "off",
    "wal_writer_delay": "10s",
    "shared_buffers": "16MB",
    "max_connections": 300,
    # This keeps the WAL between a base backup and the creation of its slot.
    "wal_keep_size": "64MB",
    "wal_retrieve_retry_interval": "50ms",
}
_SLOT = "standby"


class _ReplicaWithSlot(Replica):
    def __init__(self, primary):
        super().__init__(primary, {"primary_slot_name": _SLOT})

    def _create_cluster(self):
        super()._create_cluster()
        query(self.primary.database(), "SELECT pg_create_physical_replication_slot(%s, true)", [_SLOT])


class Cluster:
    """Our commands connect through `proxy`. The platform and the oracle have one that is never cut."""

    def __init__(self):
        self._cleanup = ExitStack()
        self._databases = []

    def __enter__(self):
        with ExitStack() as cleanup:
            self.primary = cleanup.enter_context(QuickPostgres(SETTINGS))
            self.standby = cleanup.enter_context(_ReplicaWithSlot(self.primary))
            self.proxy = cleanup.enter_context(Proxy(self.primary.database()))
            self._steady_proxy = cleanup.enter_context(Proxy(self.primary.database()))
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def create_database(self, name, template):
        self._databases.append(name)
        return self._steady_proxy.route(self.primary.create_database(name, template))

    def drop_databases(self):
        while self._databases:
            self.primary.drop_database(self._databases.pop())

    def make_durable(self):
        """After this, neither a crash nor a failover loses what was written so far."""
        query(self.primary.database(), "CHECKPOINT")
        self.standby.catch_up()

    def crash(self):
        self.primary.stop("immediate")
        self.primary.start()

    def fail_over(self, while_lagging):
        """Crashes the primary after `while_lagging()`. Returns how many bytes of flushed WAL were lost."""
        with self.standby.frozen() as receiver:
            while_lagging()
            [(flushed,)] = query(self.primary.database(), "SELECT pg_current_wal_flush_lsn()")
            self.primary.stop("immediate")
            # Left to go on, the receiver would read the missing WAL from its socket's buffer.
            os.kill(receiver, signal.SIGTERM)
        promoted = self.standby.database()
        assert query(promoted, "SELECT pg_promote()") == [(True,)]
        [(lost,)] = query(promoted, "SELECT %s::pg_lsn - pg_last_wal_replay_lsn()", [flushed])
        self._replace_primary(self.standby)
        return max(0, int(lost))

    def back_up(self):
        """A `BaseBackup`, for `recover`."""
        return self._cleanup.enter_context(BaseBackup(self.primary))

    def recover(self, backup):
        """Puts the backup at the cluster's addresses, with a new standby. All that came after it is lost."""
        self.standby.sandbox.close()
        self._replace_primary(backup)
        self.add_standby()

    def _replace_primary(self, server):
        for proxy in (self.proxy, self._steady_proxy):
            proxy.point_at(server.database())
        self.primary.sandbox.close()
        self.primary = server

    def add_standby(self):
        self.standby = self._cleanup.enter_context(_ReplicaWithSlot(self.primary))
