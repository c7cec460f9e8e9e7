"""Runs restore, hold, verify, purge and adopt in the test's process."""

import threading
from concurrent.futures import Future

from archive_pipeline.operations import verify as verifying
from archive_pipeline.operations.adopt import accept, find_differences, parse_renames
from archive_pipeline.operations.hold import add_holds, remove_holds
from archive_pipeline.operations.purge import purge as purging
from archive_pipeline.operations.restore import restore as restoring
from archive_pipeline.operations.restore.plan import SELECTORS, parse_request
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters, parse_parameters
from archive_pipeline_tests.support.engine import LAUNCH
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


def restore(store, *etalons, hold=False, repair=False, observer=None, on_site=None, **values):
    """The `Report`. With no etalon and no selector it restores everything. `on_site` gets the `Session`."""
    everything = not (etalons or any(option.name in values for option in SELECTORS))
    named = {"etalons": [str(etalon.id) for etalon in etalons]} if etalons else {}
    request = parse_request(values | named | {"all": everything, "hold": hold, "repair": repair})
    with Session(store.properties) as session:
        if on_site:
            on_site(session)
        return restoring.restore(session, request, LAUNCH, observer or Observer())


def hold(store, *etalons, observer=None):
    with Session(store.properties) as session:
        return add_holds(
            session, [etalon.id for etalon in etalons], Parameters(), LAUNCH, observer or Observer()
        )


def remove_hold(store, etalon):
    with Session(store.properties) as session:
        return remove_holds(session, [etalon.id], LAUNCH)


def verify(store, kinds=None, observer=None, **parameters):
    with Session(store.properties) as session:
        return verifying.verify(session, parse_parameters(parameters), observer or Observer(), kinds)


def purge(store, *etalons, erase=True, observer=None, limits=None, **options):
    with Session(store.properties) as session:
        return purging.purge(
            session,
            [etalon.id for etalon in etalons],
            parse_parameters(limits or {}),
            LAUNCH,
            observer or Observer(),
            erase=erase,
            **options,
        )


def adopt(store, *renames, yes=True, take_over=False, observer=None):
    """The lines that it shows. A rename is "old=new"."""
    with Session(store.properties) as session:
        differences = find_differences(session, parse_renames(renames), take_over=take_over)
        if yes:
            accept(session, differences, Parameters(), LAUNCH, observer or Observer())
        return differences.lines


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
