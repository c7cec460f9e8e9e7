"""`adopt` takes in only this archive's folders, and never takes a missing tier for an empty one."""

import shutil

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline_tests.operations.adopt.conftest import assert_recovered, kill, save_tier
from archive_pipeline_tests.operations.adopt.test_checking import rewritten, with_another_payload
from archive_pipeline_tests.operations.rebalance.test_interruptions import Killed
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.external_ids import wipe
from archive_pipeline_tests.support.history import (
    adopt,
    adopted,
    in_archive,
    purge,
    verify,
)
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.store import query

pytestmark = pytest.mark.slow


def contents(store):
    return {path: path.read_bytes() for path in store.cold.root.rglob("*") if path.is_file()}


@pytest.mark.parametrize("same_database", [False, True])
def test_a_staging_copy_with_an_empty_archive_leaves_productions_folder_alone(
    frozen, make_store, same_database
):
    store, before = frozen, contents(frozen)
    staging = make_store.database(template=store.nodes[0].name)
    schemas = {"data.schema": "staging", "classifiers.schema": "staging_classifiers"}
    store.configure(store.node if same_database else make_store.database(), schemas, live=[staging])

    outcome = adopted(store)

    assert outcome.accepted and outcome.recovered.files == 0
    assert "Its files are not taken in" in " ".join(outcome.differences.warnings)
    assert adopt(store) == [] and contents(store) == before
    store.configure(store.node)
    assert not verify(store).faults


def test_a_database_at_another_address_needs_take_over(frozen, make_store):
    store = frozen
    store.archive_nodes.clear()
    store.configure(make_store.database())
    [folder] = store.cold.root.iterdir()

    assert f"folder {folder} is taken over" in adopt(store, take_over=True)[0]

    assert_recovered(store)
    archive(store)
    assert freeze(store).totals.revisions == 4 and list(store.cold.root.iterdir()) == [folder]
    make_store.lose(store.archive_nodes[0])
    adopt(store)
    assert_recovered(store)


def test_a_folder_that_no_record_leads_to_can_be_named(frozen, make_store):
    store = frozen
    moved = make_store.database(template=store.nodes[0].name)
    store.archive_nodes.clear()
    store.configure(make_store.database(), live=[moved])
    adopt(store)
    assert adopt(store, take_over=True) == []
    [folder] = store.cold.root.iterdir()
    assert "requires --take-over" in store.cli("adopt", "--folder", folder, expect=2).output

    store.cli("adopt", "--take-over", "--folder", f"{folder}/", "--yes", expect=0)

    assert_recovered(store)


@pytest.mark.parametrize("is_lost", [False, True])
def test_it_refuses_while_the_tier_or_the_folder_is_missing(frozen, make_store, is_lost):
    store = frozen
    if is_lost:
        make_store.lose(store.node)
    mounted = store.cold.root.rename(store.directory / "unmounted")
    with pytest.raises(Refusal, match="no such directory"):
        adopt(store)
    store.cold.root.mkdir()
    with pytest.raises(Refusal, match="does not have the archive's folder"):
        adopt(store)
    if is_lost:
        store.configure(store.node, {"data.cold.url": None})
        with pytest.raises(Refusal, match="is not set"):
            adopt(store)
        store.configure(store.node)

    shutil.copytree(mounted, store.cold.root, dirs_exist_ok=True)
    adopt(store)
    assert_recovered(store)


def test_a_tier_that_is_lost_for_good_is_given_up_with_no_sql(frozen):
    store = frozen
    [file] = store.frozen_files()
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(Refusal, match=r"is altered.*move it out of the tier"):
        adopt(store)
    file.unlink()

    assert "6 are in no other file" in adopt(store)[0]

    assert not verify(store).faults and store.archived_rows() == []
    assert in_archive(store, "TABLE {schema}.archived_origin") == []


def test_take_over_leaves_a_folder_that_the_stores_record_rules_out(make_store):
    """Production has frozen nothing, and loses its archive. Staging has frozen into the same tier."""
    store = with_cold_tier(make_store(etalons=0, classifier_schema=None))
    store.add_etalon(6)
    archive(store, keep_single_period=5)
    store.configure(make_store.database(), live=[make_store.database(template=store.nodes[0].name)])
    adopt(store)
    archive(store)
    freeze(store)
    files = store.cold.files()
    store.configure(make_store.database())

    outcome = adopted(store, take_over=True)

    assert (outcome.differences.foreign_folders, store.cold.files()) == ([], files)


def test_repeating_a_killed_take_over_of_an_address_leaves_productions_folder(frozen, make_store):
    store = frozen
    staging, its_archive = make_store.database(template=store.nodes[0].name), make_store.database()
    store.configure(its_archive, live=[staging])
    adopt(store)
    store.configure(make_store.database(template=its_archive.name), live=[staging])
    with FaultPoint.MARKERS_UPDATED.injecting(kill), pytest.raises(Killed):
        adopt(store, take_over=True)

    assert adopted(store, take_over=True).differences.foreign_folders == []


def test_take_over_still_reaches_the_former_folder_after_a_nightly_freeze(frozen, make_store):
    store = frozen
    store.archive_nodes.clear()
    store.configure(make_store.database())
    assert "add --take-over" in " ".join(adopted(store).differences.warnings)
    archive(store)
    freeze(store)

    adopt(store, take_over=True)

    assert_recovered(store)


def test_a_purge_fails_while_a_file_stays_outside_in_a_folder_that_was_taken_over(frozen, make_store):
    store = frozen
    [path] = store.frozen_files()
    store.archive_nodes.clear()
    store.configure(make_store.database())
    adopt(store)
    archive(store)
    freeze(store)
    path.write_bytes(rewritten(path, with_another_payload))
    assert list(adopted(store, take_over=True).recovered.unusable) == [str(path)]
    wipe(store, store.first)

    assert purge(store, store.first).status == "FAILED"


def test_a_staging_store_that_was_just_copied_deletes_nothing_in_productions_archive(frozen, make_store):
    store = frozen
    staging = make_store.database(template=store.nodes[0].name)
    put_files_back = save_tier(store)
    archive(store)
    freeze(store)
    put_files_back()
    store.configure(store.node, live=[staging])

    adopt(store)

    store.assert_conserved(store.original)


def test_take_over_leaves_the_folder_of_another_store_that_has_the_same_address(make_store):
    """Two installations share a tier, and each calls its own live database localhost:5432/mdm."""
    store = with_cold_tier(make_store(etalons=0, classifier_schema=None))
    become_the_second = make_store.back_up(store.nodes[0])
    store.add_etalon(4)
    archive(store)
    freeze(store)
    become_the_second()
    store.add_etalon(4)
    store.configure(its_archive := make_store.database())
    archive(store)
    freeze(store)
    [(name,)] = query(its_archive, f"SELECT name FROM {ARCHIVE_DATA_SCHEMA}.cold_file")
    store.configure(make_store.database(template=its_archive.name))

    outcome = adopted(store, take_over=True)

    assert outcome.differences.folders == [name.partition("/")[0]]
