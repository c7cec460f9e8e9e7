"""Peak memory with the stores that are hardest on it."""

from archive_pipeline.store.blocks import LARGEST_ETALON
from benchmarks import results
from benchmarks.lab import KEEP_1, Lab

_ONE_ETALON = {"etalons": 1, "spread": 0, "origins": 1, "multi_period": 1}
_STORES = {
    "payloads of 1 MB": {"etalons": 100, "payload_bytes": 1_000_000},
    "one etalon of 500,000 revisions": _ONE_ETALON | {"revisions": 500_000},
    "the largest etalon that we take": _ONE_ETALON | {"revisions": LARGEST_ETALON},
}


def measure(lab: Lab) -> None:
    rows = []
    for name, recipe in _STORES.items():
        with lab.filled(shards=1, **recipe) as store:
            run = lab.run(store, *KEEP_1)
        rows.append(
            [name, f"{run.totals['moved']:,}", f"{run.cost.seconds:.1f}", f"{run.peak_megabytes:.0f}"]
        )
    results.table("Peak memory", ["store", "moved", "seconds", "MB"], rows)
