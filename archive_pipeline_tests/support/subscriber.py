"""A real logical subscriber."""

from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

LOGICAL = {
    "wal_level": "logical",
    "wal_retrieve_retry_interval": "10ms",
    "wal_writer_delay": "10ms",
    "full_page_writes": "off",
}


class Subscriber:
    """A copy of the publisher's database, on the same server, that follows the publication `feed`.

    `publication` is what follows that name in CREATE PUBLICATION.
    """

    def __init__(self, server, publisher, publication):
        self._server, self._publisher, self._publication = server, publisher, publication
        self._name = f"copy_of_{publisher.name}"

    def __enter__(self):
        publisher, name = self._publisher, self._name
        query(publisher, "CREATE TABLE public.pulse (n serial PRIMARY KEY)")
        self.database = self._server.create_database(name, publisher.name)
        query(publisher, "CREATE PUBLICATION pulse FOR TABLE public.pulse")
        query(publisher, f"CREATE PUBLICATION feed {self._publication}")
        # On one server, CREATE SUBSCRIPTION would wait for itself if it made the slot.
        query(publisher, "SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [name])
        self.query(
            f"CREATE SUBSCRIPTION {name} CONNECTION '{publisher.url()}' PUBLICATION pulse, feed"
            " WITH (create_slot = false, copy_data = false, disable_on_error = true)"
        )
        return self

    def __exit__(self, *_):
        self.query(f"DROP SUBSCRIPTION {self._name}")
        self._server.drop_database(self._name)

    def query(self, statement, parameters=None):
        return query(self.database, statement, parameters)

    def keeps_up(self):
        """Waits until it has applied all that is committed. False if an error has halted it."""
        [(n,)] = query(self._publisher, "INSERT INTO public.pulse DEFAULT VALUES RETURNING n")
        outcome = """SELECT subenabled FROM pg_subscription
                     WHERE subname = %s
                       AND (NOT subenabled OR EXISTS (SELECT FROM public.pulse WHERE n = %s))"""
        return wait_until(lambda: self.query(outcome, [self._name, n]), "the subscriber")[0][0]

    def assert_equal(self, *tables):
        """It still applies changes, and has the publisher's rows in these tables."""
        assert self.keeps_up(), self._server.sandbox.log()[-2000:]
        for table in tables:
            rows = f"SELECT to_jsonb(t) FROM {table} t ORDER BY 1"
            assert self.query(rows) == query(self._publisher, rows), table

    def refresh(self):
        """Subscribes to the publication's new tables, and waits until they are copied."""
        self.query(f"ALTER SUBSCRIPTION {self._name} REFRESH PUBLICATION")
        copying = "SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r'"
        wait_until(lambda: self.keeps_up() and not self.query(copying), "the new tables to be copied")
