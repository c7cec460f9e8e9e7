"""A large table is frozen in stretches of its heap, and ends in the files that key order would give."""

from itertools import pairwise

import pyarrow.parquet as pq
import pytest

from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.gate.pacing import Pacer
from archive_pipeline.operations.freeze import due, freezer
from archive_pipeline.tiers import cold_files
from archive_pipeline_tests.support.cold import assert_tidy, freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.factory import built_once
from archive_pipeline_tests.support.history import in_archive, verify

PARTITION = "{schema}.record_vistory_p0"
FILE_BYTES = 100_000


@pytest.fixture
@built_once
def scattered(make_store):
    """The revisions of each origin lie all over the heap. They fill three files."""
    shape = {
        "etalons": 20,
        "revisions": 13,
        "spread": 0,
        "origins": 1,
        "multi_period": 0,
        "backdated": 0,
        "merged": 0,
    }
    store = with_cold_tier(
        make_store(shards=1, kinds=("record",), classifier_schema=None, payload_bytes=800, **shape)
    )
    store.original = store.snapshot()
    store.due = archive(store).totals.moved
    in_archive(
        store,
        f"CREATE INDEX o ON {PARTITION} (revision); CLUSTER {PARTITION} USING o; DROP INDEX {{schema}}.o",
    )
    return store


@pytest.fixture(autouse=True)
def small_stretches(by_heap, monkeypatch):
    monkeypatch.setattr(cold_files, "FULL_BYTES", FILE_BYTES)
    monkeypatch.setattr(due, "GROUP_ROWS", 64)
    monkeypatch.setattr(freezer, "GROUP_ROWS", 20)
    monkeypatch.setattr(freezer, "MOST_STRETCH_BYTES", FILE_BYTES)
    monkeypatch.setattr(freezer, "LEAST_STRETCH_BYTES", 1)


def assert_all_frozen(store, outcome):
    assert (outcome.status, outcome.totals.revisions, store.unfrozen_rows()) == ("COMPLETED", store.due, [])
    assert not verify(store).faults
    assert_tidy(store)


def test_the_files_of_the_stretches_are_merged_into_ranges_of_keys(scattered):
    outcome = freeze(scattered)

    assert_all_frozen(scattered, outcome)
    scattered.assert_conserved(scattered.original)
    files = sorted(
        [
            (row["origin_id"], row["revision"])
            for row in pq.read_table(path, columns=["origin_id", "revision"]).to_pylist()
        ]
        for path in scattered.frozen_files()
    )
    assert len(files) <= 4 < outcome.totals.files
    assert outcome.totals.file_bytes == sum(path.stat().st_size for path in scattered.frozen_files())
    assert all(a < b for a, b in pairwise(key for keys in files for key in keys))


@pytest.mark.slow
def test_a_server_that_becomes_busy_gets_transactions_of_one_file(scattered, inject, monkeypatch):
    in_table = []

    def before_a_file(verb, _):
        if verb == "upload":
            in_table.append(len(scattered.unfrozen_rows()))
            if in_table[-1] < scattered.due:
                monkeypatch.setattr(Pacer, "gentle", True)
                monkeypatch.setattr(Pacer, "reason", "others work")

    inject(FaultPoint.COLD_TIER_WRITE, before_a_file)
    monkeypatch.setattr(cold_files, "MOST_BYTES", 1)

    assert_all_frozen(scattered, freeze(scattered))

    scattered.assert_conserved(scattered.original)
    first, *later = [a - b for a, b in pairwise(dict.fromkeys([*in_table, 0]))]
    assert max(later) <= 20 < first


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        f"UPDATE {PARTITION} SET archived_at = archived_at",
        f"CLUSTER {PARTITION} USING record_vistory_p0_origin_id_revision_id_key",
    ],
    ids=["update", "rewrite"],
)
def test_rows_that_move_after_they_were_read_are_frozen_once(scattered, inject, change):
    changes = [change]
    inject(
        FaultPoint.COLD_TIER_WRITE,
        lambda verb, _: verb == "stored" and changes and in_archive(scattered, changes.pop()),
    )

    assert_all_frozen(scattered, freeze(scattered))

    scattered.assert_conserved(scattered.original)


@pytest.mark.slow
def test_a_transaction_of_several_files_that_takes_too_long_is_repeated_in_smaller_ones(
    scattered, monkeypatch
):
    monkeypatch.setattr(cold_files, "MOST_SECONDS_TO_LIST", 0)
    monkeypatch.setattr(freezer, "LEAST_STRETCH_BYTES", FILE_BYTES)
    in_archive(
        scattered,
        f"""CREATE SEQUENCE public.deletes;
            CREATE FUNCTION public.hang() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(600) WHERE nextval(''public.deletes'') = 1; RETURN NULL; END';
            CREATE TRIGGER hang AFTER DELETE ON {PARTITION} EXECUTE FUNCTION public.hang()""",
    )

    assert_all_frozen(scattered, freeze(scattered))


def test_a_damaged_revision_stays_and_the_rest_of_its_stretch_is_frozen(scattered):
    in_archive(scattered, f"UPDATE {PARTITION} SET data_b = 'spoilt' WHERE ctid = '(3,1)'")

    outcome = freeze(scattered)

    assert (outcome.status, outcome.totals.revisions, len(outcome.damaged)) == (
        "FAILED",
        scattered.due - 1,
        1,
    )
    assert len(scattered.unfrozen_rows()) == 1
