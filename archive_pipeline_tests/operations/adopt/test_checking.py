"""`adopt` checks the files that it takes in, whichever release wrote them, and whatever columns they have."""

import json
import shutil
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from archive_pipeline_tests.operations.adopt.conftest import assert_recovered, save_tier
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.external_ids import give_key, wipe
from archive_pipeline_tests.support.growth import rebalance, shards_on
from archive_pipeline_tests.support.history import (
    adopt,
    adopted,
    in_archive,
    restore,
    verify,
)
from archive_pipeline_tests.support.released import released_cli

pytestmark = pytest.mark.slow
DESCRIPTION = b"archive_pipeline"


def rewritten(path, edit=lambda rows: rows, describe=lambda described: described):
    """Returns the file's bytes with other rows or another description. Its pages' checksums are right."""
    footer, rows = pq.read_metadata(path).metadata, edit(pq.ParquetFile(path).read())
    described = describe(json.loads(footer[DESCRIPTION]))
    with pq.ParquetWriter(
        output := pa.BufferOutputStream(), rows.schema.remove_metadata(), write_page_checksum=True
    ) as writer:
        writer.write_table(rows)
        writer.add_key_value_metadata({DESCRIPTION: json.dumps(described)} if described else {})
    return output.getvalue().to_pybytes()


def with_another_payload(rows):
    values = pa.array([*rows["data_b"].to_pylist()[:-1], b"forged"])
    return rows.set_column(rows.schema.get_field_index("data_b"), rows.schema.field("data_b"), values)


def with_sql_as_a_type(described):
    described["columns"][0]["casts"] = ["text from pg_sleep(1000) as x"]
    return described


def test_a_file_that_is_not_as_we_wrote_it_stays_out_and_can_be_taken_in_later(frozen, make_store):
    store = frozen
    [path] = store.frozen_files()
    sound = path.read_bytes()
    page = pq.read_metadata(path).row_group(0).column(0)
    at = page.data_page_offset + page.total_compressed_size - 3
    damaged = [
        sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :],
        sound[:-20],
        rewritten(path, with_another_payload),
        rewritten(path, with_another_payload, lambda _: None),
        rewritten(path, lambda rows: rows.slice(1)),
        rewritten(path, lambda rows: rows.take([1, 0, 2, 3, 4, 5])),
        rewritten(path, describe=lambda described: described | {"shard": 1}),
        rewritten(path, describe=with_sql_as_a_type),
        rewritten(path, describe=lambda described: described | {"columns": 1}),
    ]
    files = {path.with_stem(str(uuid4())): content for content in damaged} | {path.with_stem("copy"): sound}
    for each, content in files.items():
        each.write_bytes(content)
    path.unlink()
    make_store.lose(store.node)

    outcome = adopted(store)

    assert outcome.status == "FAILED" and len(outcome.recovered.unusable) == len(files)
    assert store.archived_rows() == [] and {each: each.read_bytes() for each in files} == files
    for each in files:
        each.unlink()
    path.write_bytes(sound)
    adopt(store)
    assert_recovered(store)


def test_files_of_the_second_release_are_checked_and_taken_in(make_store):
    store = with_cold_tier(make_store(etalons=0, classifier_schema=None))
    store.add_etalon(6)
    released_cli(store, "run", "--keep-single-period", 3, "--no-vacuum", version=5)
    store.query_nodes("ALTER TABLE {vistory} ADD a_later_one int DEFAULT 7")
    released_cli(store, "run", "--keep-single-period", 1, "--no-vacuum", version=5)
    released_cli(store, "freeze", "--older-than-days", 0, "--no-vacuum", version=5)
    [path] = store.frozen_files()
    assert DESCRIPTION not in pq.read_metadata(path).metadata
    make_store.lose(store.archive_nodes[0])

    assert adopted(store).recovered.unchecked_files == 0

    assert store.frozen_files() == [path] and not verify(store).faults
    # The rows from before the column get its default, as they would have before the loss.
    assert restore(store).totals.moved == 5
    assert [row.a_later_one for row in store.live_rows()] == [7] * 6


def test_revisions_whose_layout_nobody_knows_are_taken_in_as_unchecked(frozen, make_store):
    store = frozen
    [path] = store.frozen_files()

    def renamed(rows):
        fields = [each.with_name("zz") if each.name == "created_by" else each for each in rows.schema]
        return pa.table(rows.columns, schema=pa.schema(fields))

    path.write_bytes(rewritten(path, renamed, lambda _: None))
    store.query_nodes("ALTER TABLE {vistory} RENAME created_by TO zz")
    original = store.snapshot()
    make_store.lose(store.node)

    assert adopted(store).recovered.unchecked_files == 1

    store.configure([store.node, make_store.database()])
    rebalance(store, drain=0)
    assert restore(store).totals.moved == 6 and len(store.live_rows()) == len(original["record"]) + 6


@pytest.mark.parametrize("renames", [(), ("created_by=author",)])
def test_files_follow_the_columns_that_changed_before_the_loss(frozen, make_store, renames):
    store = frozen
    store.query_nodes("ALTER TABLE {vistory} RENAME created_by TO author")
    store.query_nodes("ALTER TABLE {vistory} ALTER major TYPE bigint")
    adopt(store, "created_by=author")
    archive(store)
    freeze(store)
    make_store.lose(store.node)

    outcome = adopted(store, *renames)

    assert outcome.accepted and ("record_vistory.created_by" in " ".join(outcome.notes)) == (not renames)
    if not renames:
        adopt(store, "created_by=author")
    assert restore(store).totals.moved == 10
    assert list(map(tuple, store.live_rows())) == list(map(tuple, store.original["record"]))


def test_values_that_a_new_type_would_change_keep_a_column_of_their_own(frozen, make_store):
    store = frozen
    store.query_nodes("ALTER TABLE {vistory} ALTER created_by TYPE varchar(2) USING 'x'")
    make_store.lose(store.node)

    assert adopted(store).recovered.added_columns == {"record_vistory.created_by_old"}

    assert restore(store).totals.moved == 0 and not verify(store).faults
    kept = in_archive(store, "SELECT DISTINCT created_by, created_by_old FROM {schema}.record_vistory")
    assert kept == [(None, store.original["record"][0].created_by)]


@pytest.fixture
def empty(make_store):
    return with_cold_tier(make_store(etalons=0, classifier_schema=None))


def as_of_the_second_release(path):
    path.write_bytes(rewritten(path, describe=lambda _: None))


def test_a_sound_file_of_the_second_release_is_taken_in_after_a_nullable_column_was_widened(
    empty, make_store
):
    store = empty
    store.add_etalon(4)
    store.query_nodes("ALTER TABLE {vistory} ADD n int; UPDATE {vistory} SET n = 5 WHERE revision = 2")
    released_cli(store, "run", "--keep-single-period", 1, "--no-vacuum", version=5)
    store.query_nodes("ALTER TABLE {vistory} ALTER n TYPE bigint")
    released_cli(store, "run", "--keep-single-period", 1, "--no-vacuum", version=5)
    released_cli(store, "freeze", "--older-than-days", 0, "--no-vacuum", version=5)
    assert not verify(store).faults
    make_store.lose(store.archive_nodes[0])

    assert adopted(store).recovered.unusable == {}


def test_unchecked_revisions_get_the_default_of_a_column_that_their_file_lacks(empty, make_store):
    store = empty
    store.add_etalon(4)
    archive(store)
    store.query_nodes("ALTER TABLE {vistory} ALTER major TYPE bigint")
    archive(store)
    freeze(store)
    as_of_the_second_release(*store.frozen_files())
    store.query_nodes("ALTER TABLE {vistory} ADD n int DEFAULT 7")
    make_store.lose(store.archive_nodes[0])
    adopt(store)

    restore(store)

    assert [row.n for row in store.live_rows()] == [7] * 4


def test_a_files_values_stay_out_of_a_new_column_that_has_their_former_name(empty, make_store):
    store = empty
    store.add_etalon(2)
    store.query_nodes("ALTER TABLE {vistory} ADD a text; UPDATE {vistory} SET a = 'mine'")
    archive(store)
    freeze(store)
    store.query_nodes("ALTER TABLE {vistory} RENAME a TO b")
    adopt(store, "a=b")
    store.query_nodes("ALTER TABLE {vistory} ADD a text")
    make_store.lose(store.archive_nodes[0])

    adopt(store, "a=b")

    restore(store)
    assert [(row.a, row.b) for row in store.live_rows()] == [(None, "mine")] * 2


def test_a_footers_external_id_is_kept_though_a_file_without_one_came_first(empty, make_store):
    store = empty
    etalon = give_key(store, store.add_etalon(400), "k")
    archive(store)
    freeze(store)
    [larger] = store.frozen_files()
    # Files with other columns are not merged.
    store.query_nodes("ALTER TABLE {vistory} ADD n int")
    store.append(etalon)
    archive(store)
    freeze(store)
    as_of_the_second_release(larger)
    wipe(store, etalon)
    make_store.lose(store.archive_nodes[0])

    adopt(store)

    assert in_archive(store, "SELECT external_id FROM {schema}.archived_origin") == [("k",)]


def test_a_file_in_a_wrong_folder_adds_no_shards(frozen, make_store):
    store = frozen
    [path] = store.frozen_files()
    (wrong := path.parent.with_name("shard-7")).mkdir()
    shutil.copy(path, wrong)
    make_store.lose(store.node)

    assert len(adopted(store).recovered.unusable) == 1

    assert shards_on(store.node) == [0]


def test_an_accepted_rename_applies_to_an_old_file_though_the_name_is_used_again(make_store):
    store = with_cold_tier(make_store(etalons=0, classifier_schema=None))
    store.add_etalon(2)
    store.query_nodes("ALTER TABLE {vistory} ADD a text; UPDATE {vistory} SET a = 'mine'")
    archive(store)
    freeze(store)
    put_files_back = save_tier(store)
    store.query_nodes("ALTER TABLE {vistory} RENAME a TO b")
    adopt(store, "a=b")
    store.query_nodes("ALTER TABLE {vistory} ADD a text")
    store.frozen_files()[0].unlink()
    adopt(store)
    put_files_back()

    adopt(store)

    restore(store)
    assert [(row.a, row.b) for row in store.live_rows()] == [(None, "mine")] * 2
