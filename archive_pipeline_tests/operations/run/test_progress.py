import pytest

from archive_pipeline.operations.run import threads
from archive_pipeline.selection import sweeps
from archive_pipeline.session.observer import Observer
from archive_pipeline_tests.support.engine import archive


@pytest.mark.parametrize("fewest_pages", [0, 10**6], ids=["in heap order", "by index"])
def test_progress_moves_with_each_batch_and_gives_the_count(make_store, monkeypatch, fewest_pages):
    class Recorder(Observer):
        def progress(self, fraction, activity):
            seen[activity] = fraction

    monkeypatch.setattr(sweeps, "FEWEST_PAGES", fewest_pages)
    monkeypatch.setattr(threads, "POLL_SECONDS", 0.001)
    store, seen = make_store(shards=1, etalons=0, kinds=("record",), classifier_schema=None), {}
    store.configure()
    store.add_etalon(41, shard=0)

    archive(store, observer=Recorder(), revision_block_size=4)

    assert seen["record shard 0, 40 moved"] == 1
    between = [seen[line] for n in range(4, 40, 4) if (line := f"record shard 0, {n} moved") in seen]
    assert between == sorted(between) and len({each for each in between if 0 < each < 1}) >= 3
