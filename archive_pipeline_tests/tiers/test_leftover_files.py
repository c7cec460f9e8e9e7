"""An erasure is not complete while a file of the cold tier may still have what it erased."""

import shutil

import pytest

from archive_pipeline.cold.errors import TierFailure
from archive_pipeline.errors import Refusal
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.journal.wiped_records import read_last_look
from archive_pipeline.session.session import Session
from archive_pipeline_tests.support.cold import assert_tidy, freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.factory import built_once
from archive_pipeline_tests.support.history import purge, restore, verify
from archive_pipeline_tests.support.retention import expire


@pytest.fixture
@built_once
def store(make_store):
    store = with_cold_tier(make_store(etalons=0, shards=1, classifier_schema=None))
    store.wiped, store.live = store.add_etalon(3), store.add_etalon(6)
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


@pytest.mark.slow
@pytest.mark.parametrize(("erase", "cause"), [(purge, "a refusal"), (expire, "a stop")])
def test_a_file_that_was_not_deleted_is_reported_until_it_is(store, erase, cause):
    sessions = []

    def fail_to_delete(verb, _):
        if verb != "delete":
            return
        for session in sessions:
            session.stop.request("The time is up.")
            session.stop.check()
        raise TierFailure("Permission denied.")

    with FaultPoint.COLD_TIER_WRITE.injecting(fail_to_delete):
        receipt = erase(store, **({"on_site": sessions.append} if cause == "a stop" else {}))

    assert receipt.status == "FAILED" and str(store.file) in receipt.headline
    if erase is purge:
        # The old file still has the record, and a listing that finds no revision must not clear the alert.
        assert str(store.file) in " ".join(purge(store, erase=False).notes)
        with Session(store.properties) as session:
            look = read_last_look(session.archive.journal).as_json()
        assert look["erasable"] == look["found"] > 0
    findings = verify(store)
    assert findings.faults == {"undeleted_files": 1} and str(store.file) in findings.headline
    assert erase(store).status == "COMPLETED"
    assert_tidy(store)


def test_a_copy_of_a_file_beside_the_partitions_folders_is_found_too(store):
    shutil.copytree(store.file.parent, beside := store.file.parent.with_name("shard-0.bak"))
    (beside / "readme.txt").touch()

    receipt = purge(store)

    assert receipt.status == "FAILED" and str(beside / store.file.name) in receipt.headline
    assert verify(store).faults == {"unknown_files": 1}


def test_an_empty_mount_point_does_not_pass_for_a_tier_with_no_such_file(store):
    purge(store)
    unfrozen = store.add_etalon(3)
    archive(store)
    store.wipe(unfrozen)
    store.cold.root.rename(store.directory / "disk")
    store.cold.root.mkdir()

    receipt = purge(store, unfrozen)

    assert (receipt.status, receipt.wiped.revisions) == ("FAILED", 2)
    assert "none of the archive's files" in receipt.headline


def test_no_command_rewrites_a_file_in_an_old_copy_of_the_tier(store):
    old = shutil.copytree(store.cold.root, store.directory / "old")
    store.add_etalon(3, kind="relation", leaves=store.live)
    archive(store)
    freeze(store)
    store.configure("other", {"data.cold.url": old})

    with pytest.raises(Refusal, match="may be an old copy"):
        purge(store, store.wiped)
    with pytest.raises(Refusal, match="may be an old copy"):
        restore(store, store.live)

    assert_tidy(store)
