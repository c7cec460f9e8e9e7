"""`adopt` takes in only this archive's folders, and never takes a missing tier for an empty one."""

import shutil

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline_tests.operations.adopt.conftest import assert_recovered
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.history import adopt, adopted, in_archive, verify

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


@pytest.mark.parametrize("at_once", [True, False])
def test_a_database_at_another_address_needs_take_over(frozen, make_store, at_once):
    store = frozen
    store.archive_nodes.clear()
    store.configure(make_store.database())
    if not at_once:
        adopt(store)
        assert store.archived_rows() == []
    [folder] = store.cold.root.iterdir()

    assert f"folder {folder} is taken over" in adopt(store, take_over=True)[0]

    assert_recovered(store)
    archive(store)
    assert freeze(store).totals.revisions == 4 and list(store.cold.root.iterdir()) == [folder]
    make_store.lose(store.archive_nodes[0])
    adopt(store)
    assert_recovered(store)


def test_take_over_does_not_reach_another_stores_folder(frozen, make_store):
    store = with_cold_tier(make_store(etalons=2))
    store.cold = frozen.cold
    store.configure("other")
    archive(store)
    before = contents(store)
    make_store.lose(store.archive_nodes[0])

    assert adopted(store, take_over=True).recovered.files == 0

    assert contents(store) == before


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
