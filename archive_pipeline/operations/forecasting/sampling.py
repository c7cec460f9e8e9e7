"""Estimating one kind's figures from some of its blocks.

Each name's etalons are counted exactly, and its figures are scaled up from those that were read.
"""

from collections import Counter
from contextlib import suppress
from functools import partial

from psycopg import sql

from archive_pipeline.errors import Refusal
from archive_pipeline.operations.forecasting.figures import Figures
from archive_pipeline.operations.forecasting.reader import Names, Reader
from archive_pipeline.operations.site import Site
from archive_pipeline.store.shard import LiveShard

SAMPLE_HELP = "Estimate from this fraction of the blocks, such as 0.05 or 5%. All of them if left out."

_SMALLEST_SAMPLE = 0.0001
# A name of which fewer etalons were met is sampled again, more densely, and at last read whole.
_ENOUGH_ETALONS = 50
_DENSER = 4
# A small store is cut into smaller blocks, so that the sample is still spread over it.
_ENOUGH_BLOCKS = 50
_SMALLEST_BLOCK = 20
# Neighbours were loaded together and are alike, so a large store is not sampled by an operation's blocks.
_LARGEST_BLOCK = 500
_ETALONS_BY_NAME = sql.SQL(
    "SELECT coalesce(name::text, ''), count(*) FROM {etalons} WHERE lsn IS NOT NULL GROUP BY 1"
)


def parse_sample(text: str | None) -> float:
    if text is None:
        return 1
    number = text.strip()
    with suppress(ValueError):
        fraction = float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
        if _SMALLEST_SAMPLE <= fraction <= 1:
            return fraction
    raise Refusal(
        f"sample: it must be a fraction from {_SMALLEST_SAMPLE} to 1, like 0.05 or 5%, not {text!r}."
    )


def sampled_block_size(etalons: int, fraction: float) -> int:
    return min(_LARGEST_BLOCK, max(_SMALLEST_BLOCK, int(etalons * fraction / _ENOUGH_BLOCKS)))


def estimate(
    site: Site, reader: Reader, names: Names, block_size: int, fraction: float
) -> tuple[dict[str, Figures], int]:
    """The figures by etalon name, and the number of etalons that they rest on."""
    wanted: Counter[str] = Counter()
    all_etalons = 0
    for shard, of_shard in names.items():
        counts = site.retrying(partial(_etalons_by_name, site, shard))
        all_etalons += sum(counts.values())
        wanted.update({name: n for name, n in counts.items() if of_shard is None or name in of_shard})

    figures, etalons_read = {}, 0
    while wanted:
        whole = fraction >= 1
        if due := tuple(name for name, n in wanted.items() if whole or n * fraction >= _ENOUGH_ETALONS):
            size = min(block_size, sampled_block_size(all_etalons, fraction))
            met = reader.read(dict.fromkeys(names, due), block_size if whole else size, fraction)
            for name, sampled in met.items():
                if whole or sampled.etalons >= _ENOUGH_ETALONS:
                    figures[name] = sampled if whole else sampled.scaled_to(wanted.pop(name))
                    etalons_read += sampled.etalons
        if whole:
            break
        fraction *= _DENSER
    return figures, etalons_read


def _etalons_by_name(site: Site, shard: LiveShard) -> dict[str, int]:
    with site.store.database(shard).reading() as live:
        return dict(live.rows(shard.compose(_ETALONS_BY_NAME)))
