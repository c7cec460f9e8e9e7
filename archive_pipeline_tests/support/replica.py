"""Real copies of a server: from a base backup, and a streaming replica."""

import os
import signal
from contextlib import contextmanager, suppress
from dataclasses import replace

from archive_pipeline.demo.server import SUPERUSER, EmbeddedPostgres
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until


class BaseBackup(EmbeddedPostgres):
    """A server that is started from a base backup of `primary`, at an address of its own."""

    def __init__(self, primary, settings=None):
        super().__init__(primary.settings | (settings or {}))
        self.primary = primary
        self.password = primary.password

    def route(self, database):
        """This server's copy of one of the primary's databases."""
        return replace(database, port=self.port)

    def _create_cluster(self, *options):
        self.sandbox.run(
            self.programs / "pg_basebackup",
            f"--pgdata={self.data_directory}",
            f"--host={self.primary.database().host}",
            f"--port={self.primary.port}",
            f"--username={SUPERUSER}",
            *options,
            "--checkpoint=fast",
            "--no-sync",
            "--no-manifest",
            PGPASSWORD=self.password,
        )


class Replica(BaseBackup):
    """It is streaming on entry. The primary knows it by the name "replica", unless `cluster_name` is set."""

    def __init__(self, primary, settings):
        super().__init__(primary, {"cluster_name": "replica"} | settings)

    def __enter__(self):
        super().__enter__()
        streaming = "SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming'"
        wait_until(lambda: query(self.database(), streaming), "the replica to stream")
        self._wait_for_the_primary_to_send()
        self.catch_up()
        return self

    def _wait_for_the_primary_to_send(self):
        """A receiver says "streaming" before it has asked for WAL. Until it asks, it counts as no standby."""
        sending = (
            "SELECT FROM pg_stat_replication WHERE application_name = %s HAVING every(state <> 'startup')"
        )
        name = self.settings["cluster_name"]
        wait_until(lambda: query(self.primary.database(), sending, [name]), "a WAL sender")

    def _create_cluster(self):
        super()._create_cluster("--write-recovery-conf")

    def pause(self):
        """Stop replaying. WAL still arrives."""
        query(self.database(), "SELECT pg_wal_replay_pause()")
        paused = "SELECT WHERE pg_get_wal_replay_pause_state() = 'paused'"
        wait_until(lambda: query(self.database(), paused), "replay to pause")

    def resume(self):
        query(self.database(), "SELECT pg_wal_replay_resume()")

    @contextmanager
    def frozen(self):
        """Its connection stays, and it flushes nothing. Yields the id of the process that receives WAL."""
        self.catch_up()
        # After a crash the standby may still show the receiver that is about to notice it.
        self._wait_for_the_primary_to_send()
        streaming = "SELECT pid FROM pg_stat_wal_receiver WHERE status = 'streaming'"
        [(receiver,)] = wait_until(lambda: query(self.database(), streaming), "the standby to stream")
        os.kill(receiver, signal.SIGSTOP)
        try:
            yield receiver
        finally:
            with suppress(ProcessLookupError):
                os.kill(receiver, signal.SIGCONT)

    def take_over(self, receiver):
        """A failover while `frozen`: it gets the primary's port, and none of the WAL that was on its way."""
        self.primary.stop("immediate")
        os.kill(receiver, signal.SIGKILL)
        self.stop("immediate")
        self.port = self.primary.port
        # Or it would connect to itself.
        (self.data_directory / "postgresql.auto.conf").write_text("")
        self.start()
        query(self.database(), "SELECT pg_promote()")

    def catch_up(self):
        """Wait until all that the primary has flushed is replayed."""
        ((position,),) = query(self.primary.database(), "SELECT pg_current_wal_flush_lsn()")
        replayed = "SELECT WHERE pg_last_wal_replay_lsn() >= %s"
        wait_until(lambda: query(self.database(), replayed, [position]), "the replica to catch up")
