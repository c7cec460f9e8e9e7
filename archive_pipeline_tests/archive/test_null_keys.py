"""A null in an archived key: each command does the rest of its work, and none passes over it in silence."""

import pytest

from archive_pipeline.operations.history.revisions import read_history
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.history import in_archive, purge, restore, verify
from archive_pipeline_tests.support.retention import expire


@pytest.mark.slow
@pytest.mark.parametrize("column", ["origin_id", "revision", "id"])
def test_no_command_stumbles_over_it(make_store, column):
    store = with_cold_tier(make_store(etalons=0, shards=1, classifier_schema=None))
    wiped, live, sound = store.add_etalon(4), store.add_etalon(4), store.add_etalon(2)
    archive(store)
    spoil = f"UPDATE {{schema}}.record_vistory SET {column} = NULL WHERE revision = 2 AND etalon_id = %s"
    for etalon in (wiped, live):
        in_archive(store, spoil, [etalon.id])
    store.wipe(wiped)
    store.wipe(sound)

    with Session(store.properties) as session:
        for etalon in (wiped, live):
            history = read_history(session, etalon.id, Parameters())
            assert history.is_partial and "1 archived revisions have a null" in history.notes[-1]
    assert expire(store, erase=False).status == purge(store, sound).status == "COMPLETED"
    for named, erased in (([wiped], 2), ([wiped], 0), ([], 0)):
        receipt = purge(store, *named, mass_wipe=True)
        assert (receipt.status, receipt.wiped.revisions) == ("FAILED", erased)
        assert "1 revisions of wiped etalons can't be erased" in receipt.headline
    assert freeze(store).totals.revisions == 2
    report = restore(store, live)
    assert (report.status, report.totals.moved) == ("FAILED", 2)
    assert "2 revisions stay in the archive" in restore(store).message
    assert verify(store).faults == {"damaged": 2}

    value = {"origin_id": wiped.origins[0], "revision": 2, "id": wiped.id}[column]
    in_archive(
        store, f"UPDATE {{schema}}.record_vistory SET {column} = %s WHERE etalon_id = %s", [value, wiped.id]
    )
    receipt = purge(store, wiped)
    assert (receipt.status, receipt.wiped.revisions) == ("COMPLETED", 1)
