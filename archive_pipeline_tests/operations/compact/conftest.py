import threading
from contextlib import contextmanager

import pytest

from archive_pipeline.kinds import Kind
from archive_pipeline.operations.compact import obstacles
from archive_pipeline_tests.support.fitting import Listener

PARTITION = "org_unidata_mdm_data.record_vistory_p0"
INVALID_INDEXES = "SELECT indexrelid::regclass::text FROM pg_index WHERE NOT indisvalid"
_FILES = f"""SELECT pg_relation_size(oid), pg_relation_size(reltoastrelid), pg_total_relation_size(oid)
             FROM pg_class WHERE oid = '{PARTITION}'::regclass"""
_OWN_THE_STORE = """
    ALTER SCHEMA org_unidata_mdm_data OWNER TO {user};
    DO $$ DECLARE each regclass; BEGIN
        EXECUTE format('GRANT CREATE ON DATABASE %I TO {user}', current_database());
        FOR each IN SELECT oid FROM pg_class
                    WHERE relnamespace = 'org_unidata_mdm_data'::regnamespace AND relkind IN ('r', 'p') LOOP
            EXECUTE format('ALTER TABLE %s OWNER TO {user}', each);
        END LOOP;
    END $$"""


@pytest.fixture
def make_thinned(make_store):
    """A store of records that has lost five rows in six. We connect as its owner, who is no superuser.

    `prepare` is SQL that runs on the parent table before the rows are deleted.
    """

    def make(*, shards=1, etalons=120, payload_bytes=400, layout=2021, prepare=None, **more):
        plain = {"multi_period": 0, "backdated": 0, "merged": 0, "drafts": 0, "origins": 1, "spread": 0}
        store = make_store(
            layout=layout,
            shards=shards,
            kinds=(Kind.RECORD,),
            classifier_schema=None,
            etalons=etalons,
            revisions=30,
            payload_bytes=payload_bytes,
            **plain | more,
        )
        store.owner = store.create_user(_OWN_THE_STORE)
        store.configure("truncate", user=store.owner)
        if prepare:
            store.query_nodes(prepare)
            store.query_shards("VACUUM FULL {vistory}")
        store.query_shards("DELETE FROM {vistory} WHERE revision % 6 <> 0")
        return store

    return make


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(obstacles, "PATIENCE_SECONDS", 0.5)


def room(store):
    query = "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_partition_tree(%s)"
    return store.value(query, ["org_unidata_mdm_data.record_vistory"])


def against_a_rewrite(store):
    size = room(store)
    store.query_shards("VACUUM FULL {vistory}")
    return size / room(store)


def records(compaction):
    return [each for each in compaction.as_json()["partitions"] if each["kind"] == "record"]


@contextmanager
def sampling_sizes(store):
    """Yields a list that fills with the sizes of shard 0: its heap, its TOAST, and the whole."""
    connection, ended = store.connect(), threading.Event()
    samples = connection.execute(_FILES).fetchall()

    def keep_sampling():
        while not ended.wait(0.005):
            samples.extend(connection.execute(_FILES))

    thread = threading.Thread(target=keep_sampling)
    thread.start()
    try:
        yield samples
    finally:
        ended.set()
        thread.join()


class At(Listener):
    """Calls `action` between two pieces of work, once that `part` has shown progress so many `times`."""

    def __init__(self, part, action, times=1):
        super().__init__()
        self._part, self._action, self._times = part, action, times
        self.seen = []

    def progress(self, fraction, activity):
        if activity.startswith(self._part):
            self.seen.append(fraction)
            if len(self.seen) == self._times:
                self._action()
