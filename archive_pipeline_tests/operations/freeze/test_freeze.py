"""What freeze moves, and what its files are like."""

import random
import shutil
import stat
from uuid import UUID

import duckdb
import pyarrow.parquet as pq
import pytest

from archive_pipeline.cold import parquet
from archive_pipeline.errors import Refusal
from archive_pipeline.operations.check import check_installation
from archive_pipeline.operations.freeze import freezer, merging
from archive_pipeline.session.session import Session
from archive_pipeline.tiers import cold_files
from archive_pipeline_tests.support.cold import assert_tidy, freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.history import in_archive, restore, verify
from archive_pipeline_tests.support.released import released_cli

# For each type, values at its edges.
TYPES = {
    "boolean": ["true", "false"],
    "smallint": ["-32768", "32767"],
    "bigint": ["-9223372036854775808", "9223372036854775807"],
    "real": ["NaN", "-0", "Infinity", "1.1754944e-38"],
    "double precision": ["NaN", "-0", "-Infinity", "0.1"],
    "numeric": ["NaN", "1.500", "1e-40", "123456789012345678901234567890123456789012"],
    "numeric(10,2)": ["NaN", "-0.05"],
    "date": ["infinity", "-infinity", "4713-01-01 BC", "5874897-12-31"],
    "timestamp(3)": ["infinity", "-infinity", "1969-12-31 23:59:59.999"],
    # The second is the moment that has the greatest number in Parquet, and the third overflows.
    "timestamptz": ["4713-01-01 00:00+00 BC", "294247-01-10 04:00:54.775807+00", "294276-12-31 23:59:59+00"],
    "time": ["24:00:00", "00:00:00.000001"],
    "interval": ["1 mon -1 day 00:00:00.5"],
    "uuid": ["00000000-0000-0000-0000-000000000000"],
    "char(4)": ["a", ""],
    "varchar(9)": ["", "я \\N\t"],
    "bytea": ["\\x", "\\x00ff"],
    "json": ['{"a":  1, "a": 2}'],
    "jsonb": ['{"a": [1.0, null]}', "null"],
    "text[]": ["{}", '[0:1]={"a,b",NULL}'],
    "inet": ["10.0.0.1", "::1/64"],
    "bit varying": ["", "101"],
}


@pytest.mark.parametrize("layout", [2020, pytest.param(2021, marks=pytest.mark.slow)])
def test_everything_leaves_postgresql_and_comes_back(make_store, layout):
    store = with_cold_tier(make_store(layout=layout, shards=2, etalons=10), "sharded")
    original, reads = store.snapshot(), store.reads()
    moved = archive(store).totals.moved

    report = freeze(store, vacuum=True)

    assert (report.status, report.totals.revisions) == ("COMPLETED", moved)
    assert store.unfrozen_rows() == [] and len(store.frozen_rows()) == moved
    store.assert_conserved(original)
    assert_tidy(store)
    assert not any(path.parent.stat().st_mode & stat.S_IRWXO for path in store.cold.files())
    assert report.totals.file_bytes == sum(path.stat().st_size for path in store.cold.files())
    assert {path.parent.parts[-2:] for path in store.cold.files()} == {
        (kind, f"shard-{shard}") for kind in store.kinds for shard in range(2)
    }
    assert (journal(store)[-1]["mode"], journal(store)[-1]["moved"]) == ("freeze", moved)
    findings = verify(store)
    assert not findings.faults and findings.frozen.total() == findings.revisions.total() == moved
    assert restore(store, dry_run=True).totals.moved == moved and store.unfrozen_rows() == []

    assert restore(store).totals.moved == moved
    assert store.snapshot() == original and store.reads() == reads
    assert store.archived_rows() == [] and store.cold.files() == set()
    assert in_archive(store, "SELECT FROM {schema}.archived_origin") == []


def test_every_value_of_any_type_comes_back(make_store):
    store = with_cold_tier(make_store(etalons=0, shards=1, classifier_schema=None))
    store.add_etalon(7)
    for number, (type_name, values) in enumerate(TYPES.items()):
        store.query_nodes(f'ALTER TABLE {{vistory}} ADD COLUMN "odd.{number} é" {type_name}')
        store.query_shards(
            f'UPDATE {{vistory}} SET "odd.{number} é" = (%s::text[])[revision]::{type_name}', [values]
        )
    store.query_shards("UPDATE {vistory} SET valid_from = '-infinity', valid_to = 'infinity'")
    whole_rows = "SELECT record_send(v) FROM {vistory} v ORDER BY revision"
    before = store.query_shards(whole_rows)
    archive(store)

    assert freeze(store).totals.revisions == 6

    files = duckdb.read_parquet(list(map(str, store.cold.files())))
    types = dict(zip(files.columns, map(str, files.types), strict=True))
    assert [types[name] for name in ("revision", "valid_to", "data_b", "status", "odd.0 é", "odd.7 é")] == [
        *("INTEGER", "TIMESTAMP WITH TIME ZONE", "BLOB", "VARCHAR", "BOOLEAN", "DATE")
    ]
    assert files.filter("valid_from = '-infinity' AND valid_to = 'infinity'").count("*").fetchall() == [(6,)]
    assert files.filter("\"odd.7 é\" IN ('infinity', '-infinity')").count("*").fetchall() == [(2,)]
    assert restore(store).totals.moved == 6
    assert store.query_shards(whole_rows) == before


def test_only_what_was_archived_long_enough_ago_is_frozen(small, monkeypatch):
    monkeypatch.setattr(freezer, "GROUP_ROWS", 2)
    in_archive(small, "UPDATE {schema}.record_vistory SET archived_at = now() - revision * interval '1 day'")

    assert freeze(small, older_than_days=6).totals.revisions == 0 and small.cold.files() == set()
    assert freeze(small, older_than_days=4).totals.revisions == 4

    assert sorted(row.revision for row in small.frozen_rows()) == [4, 4, 5, 5]
    small.assert_conserved(small.original)
    assert not verify(small).faults


@pytest.mark.slow
def test_files_are_sorted_and_bounded_and_nights_do_not_pile_them_up(make_store, monkeypatch):
    monkeypatch.setattr(parquet, "GROUP_ROWS", 7)
    store = with_cold_tier(make_store(etalons=0, shards=1, classifier_schema=None))
    etalons, chance = [store.add_etalon(3) for _ in range(12)], random.Random(1)
    for _ in range(6):
        for etalon in chance.sample(etalons, 8):
            store.append(etalon)
        archive(store)
        freeze(store)
        [path] = store.cold.files()
        keys = [
            tuple(row.values()) for row in pq.read_table(path, columns=["origin_id", "revision"]).to_pylist()
        ]
        assert keys == sorted(set(keys))
    metadata = pq.read_metadata(path)
    assert len(keys) == 24 + 6 * 8 and metadata.num_row_groups == 11
    assert metadata.row_group(0).column(0).compression == "ZSTD"

    restore(store)
    original = store.snapshot()
    archive(store)
    monkeypatch.setattr(freezer, "GROUP_ROWS", 5)
    monkeypatch.setattr(cold_files, "FULL_BYTES", 5000)
    assert freeze(store).totals.files == len(store.cold.files()) > 3
    store.assert_conserved(original)
    assert not verify(store).faults


def test_a_years_nights_leave_few_small_files_and_rewrite_a_revision_a_few_times():
    class File:
        columns, first_origin, last_origin = (), UUID(int=0), UUID(int=2**127)

        def __init__(self, size):
            self.uncompressed_bytes = size

    for night in (2**12, 2**20, 10 * 2**20):
        files, written = [], 0
        for _ in range(365):
            files.append(File(night))
            while small := merging.worth_merging(files):
                files = [
                    *(f for f in files if f not in small),
                    File(sum(f.uncompressed_bytes for f in small)),
                ]
                written += files[-1].uncompressed_bytes
            assert sum(file.uncompressed_bytes < cold_files.FULL_BYTES / 2 for file in files) <= 3
        assert written <= 365 * max(6 * night, 12 * 2**20)


@pytest.mark.slow
def test_a_small_file_that_is_altered_fails_the_freeze_only_after_all_shards_are_frozen(make_store):
    store = with_cold_tier(make_store(etalons=0, shards=2, classifier_schema=None))
    store.add_etalon(6, shard=0)
    archive(store)
    freeze(store)
    [path] = store.frozen_files()
    path.write_bytes(path.read_bytes()[::-1])
    for _ in range(2):
        store.add_etalon(3, shard=0), store.add_etalon(3, shard=1)
        archive(store)
        outcome = freeze(store)
        assert (outcome.status, outcome.totals.revisions) == ("FAILED", 4)
        assert outcome.message.count(path.name) == 1


def test_an_emptied_table_returns_its_space(make_store):
    store = with_cold_tier(make_store(shards=1, classifier_schema=None, payload_bytes=1000))
    archive(store)
    size = "SELECT pg_total_relation_size('{schema}.record_vistory_p0')"
    assert in_archive(store, size) > [(200_000,)]

    freeze(store, vacuum=True)

    assert in_archive(store, size) <= [(16_384,)]


def test_a_damaged_revision_stays_where_verify_sees_it(small):
    in_archive(small, "UPDATE {schema}.record_vistory SET created_by = 'other' WHERE revision = 2")

    report = freeze(small)

    assert report.status == "FAILED" and "2 revisions stay in PostgreSQL" in report.message
    assert [row.revision for row in small.unfrozen_rows()] == [2, 2]
    assert verify(small).faults == {"damaged": 2}


@pytest.mark.slow
def test_revisions_of_format_version_1_take_their_checksums_along(make_store):
    store = with_cold_tier(make_store(shards=1, classifier_schema=None))
    original = store.snapshot()
    released_cli(store, "run", "--keep-single-period", "1")

    assert freeze(store).totals.revisions == len(store.frozen_rows()) > 0

    assert in_archive(store, "SELECT FROM {schema}.backfilled_checksum") == []
    assert all(pq.read_table(path)["archive_checksum"].null_count == 0 for path in store.cold.files())
    assert restore(store).status == "COMPLETED" and store.snapshot() == original


def test_refusals_name_the_cause_and_write_nothing(small):
    for values, words in [
        ({"older_than_days": None}, "is required"),
        ({"older_than_days": "-1"}, "older_than"),
    ]:
        with pytest.raises(Refusal, match=words):
            freeze(small, **values)
    small.configure("other", {"data.cold.url": None})
    with pytest.raises(Refusal, match=r"nowhere to put the files.*data\.cold\.url"):
        freeze(small)
    assert len(journal(small)) == 1

    small.configure("other")
    freeze(small)
    (small.directory / "elsewhere").mkdir()
    for url, words in [("elsewhere", "has none of the archive's files"), ("unmounted", "no such directory")]:
        small.configure("other", {"data.cold.url": url})
        with pytest.raises(Refusal, match=words):
            freeze(small)
    assert not (small.directory / "unmounted").exists()


@pytest.mark.parametrize(
    ("url", "words"), [("mnt/cold/mdm", "Mount its disk"), ("$COLD_DIR/mdm", r"\${NAME}")]
)
def test_the_first_freeze_does_not_create_the_tiers_directory(small, url, words):
    small.configure("other", {"data.cold.url": url})
    with pytest.raises(Refusal, match=f"no such directory.*{words}"):
        freeze(small)
    with Session(small.properties) as session:
        assert "no such directory" in " ".join(check_installation(session).problems)
    assert not (small.directory / url.partition("/")[0]).exists() and len(small.unfrozen_rows()) == 10


def test_an_old_copy_of_the_tier_is_refused_though_it_has_some_of_the_files(make_store, tmp_path):
    store = with_cold_tier(make_store(etalons=0, shards=2, classifier_schema=None))
    first, _ = store.add_etalon(3), store.add_etalon(3, shard=1)
    archive(store)
    freeze(store, shards="0")
    old = shutil.copytree(store.cold.root, tmp_path / "old")
    freeze(store)
    store.append(first)
    archive(store)
    store.configure("other", {"data.cold.url": old})

    with pytest.raises(Refusal, match="does not have 1 of the archive's files"):
        freeze(store, shards="0")

    with Session(store.properties) as session:
        assert "does not have 1" in " ".join(check_installation(session).problems)


def test_outside_its_window_it_does_nothing(small):
    [(closed,)] = small.query(
        "SELECT to_char(t + '2 hours', 'HH24:MI-') || to_char(t + '3 hours', 'HH24:MI') || ' UTC' "
        "FROM (SELECT now() AT TIME ZONE 'UTC') AS now(t)"
    )
    assert freeze(small, window=closed).status == "STOPPED" and small.frozen_rows() == []
