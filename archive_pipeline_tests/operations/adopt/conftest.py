import shutil

import pytest

from archive_pipeline.operations.history import read_past
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline_tests.operations.rebalance.test_interruptions import Killed
from archive_pipeline_tests.support.cold import assert_tidy, freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.external_ids import give_key
from archive_pipeline_tests.support.factory import built_once
from archive_pipeline_tests.support.history import adopt, verify


@pytest.fixture
@built_once
def frozen(make_store):
    """One shard. `first` and `second` have 6 revisions: 3 in one file, and 3 live."""
    store = with_cold_tier(make_store(etalons=0, shards=1, classifier_schema=None))
    store.first, store.second = give_key(store, store.add_etalon(6), "ключ-1"), store.add_etalon(6)
    [store.node] = store.archive_nodes
    store.original = store.snapshot()
    archive(store, keep_single_period=3)
    freeze(store)
    return store


def save_tier(store):
    """Returns a function that puts the tier's present files back, beside any newer ones."""
    saved = shutil.copytree(store.cold.root, store.directory / "saved")
    return lambda: shutil.copytree(saved, store.cold.root, dirs_exist_ok=True)


def assert_recovered(store, rows=None):
    """Every row is there once, and nothing is left to adopt."""
    store.assert_conserved(rows or store.original)
    assert_tidy(store)
    findings = verify(store)
    assert (findings.faults, findings.unchecked) == ({}, 0)
    assert adopt(store, yes=False) == []


def history_notes(store, etalon):
    with Session(store.properties) as session:
        return " ".join(read_past(session, etalon.id, None, Parameters(), Observer()).notes)


def kill(*_):
    raise Killed
