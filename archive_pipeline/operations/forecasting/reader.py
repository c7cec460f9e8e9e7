"""Reading one kind's blocks, all or some, each under a slot."""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from math import log

import numpy as np
from numpy.typing import NDArray

from archive_pipeline.operations.forecasting.counting import count_etalons, count_revisions
from archive_pipeline.operations.forecasting.figures import Figures
from archive_pipeline.operations.forecasting.heaviest import Heaviest
from archive_pipeline.operations.pacing.pace import Pace, Turn
from archive_pipeline.operations.planning.rule import Rule
from archive_pipeline.operations.reporting.observer import Observer
from archive_pipeline.store.holds import held
from archive_pipeline.store.part import Part, load
from archive_pipeline.store.shard import BY_INDEX, LiveShard
from archive_pipeline.store.walk import LARGEST_ETALON, Census, Etalons, Span, census, extent, first_span

# For each shard, the etalon names to take there; None for all.
Names = Mapping[LiveShard, tuple[str, ...] | None]


class Reader:
    def __init__(self, pace: Pace, rule: Rule, heaviest: Heaviest, observer: Observer, shards: int) -> None:
        self._site, self._pace = pace.site, pace
        self._rule, self._heaviest, self._observer = rule, heaviest, observer
        self._shards = shards
        self._shards_read: set[LiveShard] = set()

    def read(self, names: Names, block_size: int, fraction: float = 1) -> dict[str, Figures]:
        """The figures of the blocks that were read, by etalon name. Each has the chance `fraction`."""
        figures: dict[str, Figures] = defaultdict(Figures)
        for shard, wanted in names.items():
            for span in self._spans(shard, block_size, fraction):
                for counted in self._read_block(shard, span, wanted):
                    for name, more in counted.items():
                        figures[name] += more
            self._shards_read.add(shard)
        return dict(figures)

    def _spans(self, shard: LiveShard, block_size: int, fraction: float) -> Iterator[Span]:
        dice = random.Random(f"{shard} {fraction}")
        whole = rest = self._site.retrying(partial(self._extent, shard))
        while rest.after < rest.last:
            share = (rest.after - whole.after) / (whole.last - whole.after)
            done = len(self._shards_read) + (0 if shard in self._shards_read else share)
            self._observer.progress(done / self._shards, str(shard))
            # One draw stands for all the blocks passed over, so they cost one query.
            if fraction < 1 and (passed := int(log(1 - dice.random(), 1 - fraction))):
                gap = self._site.retrying(partial(self._first_span, shard, rest, passed * block_size))
                rest = Span(gap.last, rest.last)
            if rest.after < rest.last:
                span = self._site.retrying(partial(self._first_span, shard, rest, block_size))
                yield span
                rest = Span(span.last, rest.last)

    def _read_block(
        self, shard: LiveShard, span: Span, names: tuple[str, ...] | None
    ) -> list[dict[str, Figures]]:
        self._pace.slots.reread_limits()
        with self._pace.slot(self._observer) as turn:
            counted = self._site.retrying(partial(self._census, turn, shard, span, names))
            self._heaviest.offer(
                shard, counted.candidates.where(counted.candidates.revisions > LARGEST_ETALON)
            )
            figures = [count_etalons(counted)]
            for etalons in counted.loads():
                part, is_held = self._site.retrying(partial(self._load, turn, shard, etalons))
                of_part, leaves = count_revisions(part, self._rule, is_held)
                figures.append(of_part)
                by_etalon = partial(np.bincount, part.revisions.etalon, minlength=len(etalons.id))
                self._heaviest.offer(shard, etalons, by_etalon(part.stored_bytes), by_etalon(leaves))
            return figures

    def _extent(self, shard: LiveShard) -> Span:
        with self._site.store.database(shard).reading(BY_INDEX) as live:
            found = extent(live, shard)
        return found[0] if found else Span(0, 0)

    def _first_span(self, shard: LiveShard, within: Span, etalons: int) -> Span:
        with self._site.store.database(shard).reading(BY_INDEX) as live:
            return first_span(live, shard, within, etalons)

    def _census(self, turn: Turn, shard: LiveShard, span: Span, names: tuple[str, ...] | None) -> Census:
        turn.hold_slot()
        with self._site.store.database(shard).reading(BY_INDEX) as live:
            return census(live, shard, span, names, more_than=0)

    def _load(self, turn: Turn, shard: LiveShard, etalons: Etalons) -> tuple[Part, NDArray[np.bool_]]:
        turn.hold_slot()
        with self._site.store.database(shard).reading(BY_INDEX) as live:
            part = load(live, shard, etalons)
            return part, held(self._site.store, live, shard, part, np.arange(len(part.revisions)))
