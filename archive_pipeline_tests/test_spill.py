import tempfile
from uuid import UUID

import numpy as np
import pytest

from archive_pipeline import spill
from archive_pipeline.errors import Failure
from archive_pipeline.spill import Spill, SpillById

RECORD = np.dtype([("key", "i8"), ("number", "i4"), ("id", "V16")])


def records(keys):
    made = np.zeros(len(keys), RECORD)
    made["key"], made["number"] = keys, np.arange(len(keys))
    return made


@pytest.mark.parametrize("run_bytes", [1, 20_000, 10**9])
@pytest.mark.parametrize("spread", [1, 50, 10**6, 2**62])
def test_the_ranges_give_each_record_once_and_in_order(monkeypatch, run_bytes, spread):
    monkeypatch.setattr(spill, "RUN_BYTES", run_bytes)
    given = records(np.random.default_rng(spread).integers(-spread, spread, 9000))
    with Spill(RECORD, "key") as spilled:
        assert spilled.ranges(1000) == [] and not len(spilled.between(-spread, spread))
        for piece in np.array_split(given, 23):
            spilled.add(piece)
        read = list(spilled.groups(1000))
        some = np.concatenate(list(spilled.groups(100, -1, spread // 2)))
        assert np.array_equal(some, spilled.between(-1, spread // 2))
    assert np.array_equal(np.concatenate(read), given[np.argsort(given["key"], kind="stable")])
    assert len(spilled) == 9000 and (spread < 10**6 or max(map(len, read)) < 2500)


def revisions(origins, each):
    """The ids begin alike, so that only their hash tells them apart."""
    rows = np.zeros(len(origins) * each, [("origin_id", "V16"), ("revision", ">i4"), ("shard", "i2")])
    rows["origin_id"] = [UUID(int=number).bytes for number in origins] * each
    rows["revision"] = np.arange(len(rows)) // len(origins)
    return rows


@pytest.mark.parametrize("origins", [1, 20_000], ids=["one origin", "ids that begin alike"])
def test_no_group_outgrows_the_memory(origins):
    rows = revisions(range(origins), 20_000 // origins)
    with SpillById(rows.dtype, "origin_id", 1000) as spilled:
        spilled.add(rows)
        sizes = [len(group) for group, _ in spilled.groups()]
    assert sum(sizes) == len(rows) and max(sizes) < 1100


def test_a_group_is_small_enough_for_its_rows_in_a_larger_spill():
    few, many = revisions(range(500), 1), revisions(range(500), 40)
    with SpillById(few.dtype, "origin_id", 1000) as ours, SpillById(few.dtype, "origin_id", 1000) as other:
        ours.add(few)
        other.add(many)
        sizes = [(len(group), len(other.beside(group))) for group, _ in ours.groups(beside=[other])]
    assert sum(own for own, _ in sizes) == 500 and all(40 * own == near < 1100 for own, near in sizes)


def test_only_an_id_that_fills_too_many_groups_is_divided():
    rows = [revisions(range(300), 7), revisions([300], 200), revisions([301], 900), revisions([5], 3)]
    rows[-1]["shard"] = 2
    with SpillById(rows[0].dtype, "origin_id", 128, shard_field="shard", whole_up_to=3) as spilled:
        for each in rows:
            spilled.add(each)
        groups = list(spilled.groups(0))
        assert spilled.shards == {0, 2} and [len(group) for group, _ in spilled.groups(2)] == [3]
    whole = [np.unique(group["origin_id"], return_counts=True)[1] for group, is_whole in groups if is_whole]
    assert sorted(np.concatenate(whole)) == [7] * 300 + [200]
    assert sum(len(group) for group, is_whole in groups if not is_whole) == 900


def test_a_disk_that_fails_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(spill, "RUN_BYTES", 1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(Failure, match="TMPDIR"):
        Spill(RECORD, "key").add(records([1]))
