"""A restore says which held etalons it exposes to a wipe."""

import pytest

from archive_pipeline.kinds import Kind
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.history import hold, restore


def exposed(report):
    """The etalons that the report's warning names."""
    notes = [note for note in report.as_json()["notes"] if "exposes it to a wipe" in note]
    return {line.strip() for note in notes for line in note.splitlines()[1:]}


def ids(*etalons):
    return {str(etalon.id) for etalon in etalons}


@pytest.mark.slow
def test_it_names_each_etalon_that_a_hold_covers_or_is_about_to_cover(make_store):
    store = make_store(shards=1, etalons=0)
    held, loser, survivor, free, late = (store.add_etalon(3) for _ in range(5))
    relation = store.add_etalon(3, kind=Kind.RELATION, leaves=held)
    store.configure("other")
    archive(store)
    hold(store, held, loser)
    store.merge(loser, into=survivor)

    assert exposed(restore(store, dry_run=True)) == ids(held, relation, survivor)
    assert exposed(restore(store, late, hold=True, dry_run=True)) == ids(late)
    assert exposed(restore(store, late, hold=True)) == ids(late)
    assert exposed(restore(store, free)) == set()
    report = restore(store, held)
    assert exposed(report) == ids(held)
    assert not any("archives restored revisions again" in note for note in report.notes)


@pytest.mark.slow
def test_a_dry_run_warns_of_frozen_revisions_too(make_store):
    store = make_store(shards=1, etalons=0)
    held, _ = store.add_etalon(3), store.add_etalon(3)
    with_cold_tier(store)
    archive(store)
    freeze(store)
    hold(store, held)
    assert store.unfrozen_rows() == []
    assert exposed(restore(store, dry_run=True)) == ids(held)
