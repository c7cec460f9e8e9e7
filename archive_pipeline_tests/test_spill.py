import tempfile

import numpy as np
import pytest

from archive_pipeline import spill
from archive_pipeline.errors import Failure
from archive_pipeline.spill import Spill

RECORD = np.dtype([("key", "i8"), ("number", "i4"), ("id", "V16")])


def records(keys):
    made = np.zeros(len(keys), RECORD)
    made["key"], made["number"] = keys, np.arange(len(keys))
    return made


@pytest.mark.parametrize("run_bytes", [1, 20_000, 10**9])
@pytest.mark.parametrize("spread", [1, 50, 10**6, 2**62])
def test_the_ranges_give_each_record_once_and_in_order(monkeypatch, run_bytes, spread):
    monkeypatch.setattr(spill, "_RUN_BYTES", run_bytes)
    given = records(np.random.default_rng(spread).integers(-spread, spread, 9000))
    with Spill(RECORD, "key") as spilled:
        assert spilled.ranges(1000) == [] and not len(spilled.between(-spread, spread))
        for piece in np.array_split(given, 23):
            spilled.add(piece)
        read = [spilled.between(*each) for each in spilled.ranges(1000)]
    assert np.array_equal(np.concatenate(read), given[np.argsort(given["key"], kind="stable")])
    assert len(spilled) == 9000 and (spread < 10**6 or max(map(len, read)) < 2500)


def test_a_disk_that_fails_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(spill, "_RUN_BYTES", 1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(Failure, match="TMPDIR"):
        Spill(RECORD, "key").add(records([1]))
