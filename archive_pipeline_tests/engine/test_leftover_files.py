"""An erasure is not complete while a file of the cold tier may still have what it erased."""

import shutil

import pytest

from archive_pipeline.cold.errors import TierFailure
from archive_pipeline.cold.tier import ColdTier
from archive_pipeline_tests.support.cold import assert_tidy, freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.history import purge, verify
from archive_pipeline_tests.support.retention import expire


@pytest.fixture
def store(make_store):
    store = with_cold_tier(make_store(etalons=0, shards=1, classifier_schema=None))
    store.wiped, _ = store.add_etalon(3), store.add_etalon(6)
    archive(store)
    freeze(store)
    store.wipe(store.wiped)
    [store.file] = store.cold.files()
    return store


@pytest.mark.slow
def test_a_file_that_we_do_not_list_fails_each_erasure_until_it_is_gone(store):
    unknown = shutil.copy(store.file, store.file.with_name("from-a-backup.parquet"))
    assert str(unknown) in " ".join(purge(store, erase=False).notes)

    headline = store.cli("purge", "--yes", expect=1).stderr

    assert "FAILED. 2 archived revisions were erased" in headline and str(unknown) in headline
    receipt = expire(store)
    assert (receipt.status, receipt.revisions) == ("FAILED", 5) and str(unknown) in receipt.headline
    assert journal(store)[-1]["status"] == "FAILED"
    assert verify(store).faults == {"unknown_files": 1}
    unknown.unlink()
    assert purge(store).status == "COMPLETED" and not verify(store).faults


@pytest.mark.parametrize(("erase", "cause"), [(purge, "a refusal"), (expire, "a stop")])
def test_a_file_that_was_not_deleted_is_reported_until_it_is(store, monkeypatch, erase, cause):
    sessions = []

    def fail_to_delete(*_):
        for session in sessions:
            session.stop.request("The time is up.")
            session.stop.check()
        raise TierFailure("Permission denied.")

    with monkeypatch.context() as patch:
        patch.setattr(ColdTier, "delete", fail_to_delete)
        receipt = erase(store, **({"on_site": sessions.append} if cause == "a stop" else {}))

    assert receipt.status == "FAILED" and str(store.file) in receipt.headline
    findings = verify(store)
    assert findings.faults == {"undeleted_files": 1} and str(store.file) in findings.headline
    assert erase(store).status == "COMPLETED"
    assert_tidy(store)
