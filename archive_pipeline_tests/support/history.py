"""Runs restore, hold, verify, purge and adopt in the test's process."""

import threading
from concurrent.futures import Future

from archive_pipeline.errors import Failure
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.adopt.operation import Adopt
from archive_pipeline.operations.hold import add_holds, remove_holds
from archive_pipeline.operations.purge.operation import Purge
from archive_pipeline.operations.restore.operation import Restore
from archive_pipeline.operations.verify.operation import Verify
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline_tests.support.engine import LAUNCH
from archive_pipeline_tests.support.operations import perform_on
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until


class Notices(Observer):
    def __init__(self):
        self.said = []

    def notice(self, text):
        self.said.append(text)

    def wait_for(self, words):
        return wait_until(lambda: next((text for text in self.said if words in text), None), repr(words))


_SELECTORS = {
    "operation_id",
    "operation",
    "since",
    "backfill",
    "external_id",
    "registries",
    "classifiers",
    "shards",
}


def _naming(etalons):
    return {"etalons": [str(etalon.id) for etalon in etalons]} if etalons else {}


def restore(store, *etalons, observer=None, on_site=None, **values):
    """The `RestoreOutcome`. With no etalon and no selector it restores everything."""
    everything = not (etalons or values.keys() & _SELECTORS)
    return perform_on(store, Restore, values | _naming(etalons) | {"all": everything}, observer, on_site)


def hold(store, *etalons, observer=None):
    with Session(store.properties) as session:
        return add_holds(
            session, [etalon.id for etalon in etalons], Parameters(), LAUNCH, observer or Observer()
        )


def remove_hold(store, etalon):
    with Session(store.properties) as session:
        return remove_holds(session, [etalon.id], LAUNCH)


class Verified:
    """A `VerifyOutcome` that also has the fields of its findings, such as `faults`."""

    def __init__(self, outcome):
        self._outcome = outcome

    def __getattr__(self, name):
        return getattr(self._outcome if hasattr(self._outcome, name) else self._outcome.findings, name)


def verify(store, kinds=None, observer=None, **values):
    outcome = perform_on(store, Verify.of_kinds(kinds), values, observer)
    # Otherwise a verification that an error has ended would pass for one that found no fault.
    if outcome.status == "FAILED" and not outcome.findings.faults:
        raise Failure(outcome.message)
    return Verified(outcome)


def purge(store, *etalons, erase=True, observer=None, limits=None, mass_wipe=False, only=None):
    values = _naming(etalons) | (limits or {}) | {"confirm_mass_wipe": mass_wipe}
    return perform_on(store, Purge, values, observer, confirmed=erase, listing=only)


def adopted(store, *renames, yes=True, take_over=False, observer=None):
    """The `AdoptOutcome`. A rename is "old=new"."""
    values = {"take_over": take_over} | ({"rename": renames} if renames else {})
    return perform_on(store, Adopt, values, observer, confirmed=yes)


def adopt(store, *renames, **options):
    """The lines that it shows."""
    outcome = adopted(store, *renames, **options)
    if outcome.status != "COMPLETED":
        raise Failure(outcome.message)
    return outcome.differences.lines


def in_archive(store, statement, parameters=None):
    """Runs SQL on the first archive node, with {schema} as the schema of records."""
    return query(store.archive_nodes[0], statement.format(schema=ARCHIVE_DATA_SCHEMA), parameters)


def counted(store):
    """The revisions of records that the first archive node should hold."""
    [(count,)] = in_archive(store, "SELECT sum(revisions) FROM {schema}.archived_count WHERE kind = 'record'")
    return count


def copy_back(store, etalon, revision):
    """Makes a record's archived revision live too, as a crash between two commits does."""
    [(row,)] = in_archive(
        store,
        "SELECT to_jsonb(v)::text FROM {schema}.record_vistory v WHERE origin_id = %s AND revision = %s",
        [etalon.origins[0], revision],
    )
    statement = "INSERT INTO {vistory} SELECT * FROM jsonb_populate_record(NULL::{vistory}, %s::jsonb)"
    store.query_shards(statement, [row], shard=etalon.shard)


def orphans(store):
    """Live revisions of records whose origin is not on their shard."""
    return store.query_shards("SELECT id FROM {vistory} WHERE origin_id NOT IN (SELECT id FROM {origins})")


def in_background(function, *arguments, **options):
    """A `Future`. Its thread never keeps a failed test from ending."""
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments, **options))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def assert_books_exact(store):
    rows = store.archived_rows(Kind.RECORD)
    recorded = {id for (id,) in in_archive(store, "SELECT origin_id FROM {schema}.archived_origin")}
    assert (counted(store), recorded) == (len(rows), {row.origin_id for row in rows})


class AfterEachPage(Observer):
    def __init__(self, act):
        self._act, self._pages = act, 0

    def progress(self, fraction, activity):
        self._pages += 1
        self._act(self._pages)
