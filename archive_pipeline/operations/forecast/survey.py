"""Makes a forecast, from all blocks or a sample of them. It only reads, and only the live store."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import partial
from math import log
from uuid import UUID

import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from archive_pipeline.gate.throttle import Throttle
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.forecast.costs import Cost, cost_model_of
from archive_pipeline.operations.forecast.figures import (
    KEEPS,
    ForecastFigures,
    HeavyEtalon,
    Numbers,
    RevisionFigures,
    figures_of_etalons,
    figures_of_part,
)
from archive_pipeline.operations.forecast.leaving_sample import LeavingSample
from archive_pipeline.postgres.database import BY_INDEX
from archive_pipeline.reports.report import by_scope
from archive_pipeline.selection.scopes import Selection, classification_notes, rule_of
from archive_pipeline.selection.sweeps import Sweeps
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.store.blocks import (
    LARGEST_ETALON,
    REVISIONS_PER_LOAD,
    Block,
    RevisionCounts,
    count_revisions,
    first_block,
    load,
    whole_block_and_size,
)
from archive_pipeline.store.held import held, refresh_holds
from archive_pipeline.store.parts import Etalons, Part
from archive_pipeline.store.scan import Scan
from archive_pipeline.store.scopes import scope_of
from archive_pipeline.store.store import LiveShard
from archive_pipeline.timeline import Rule

_SAMPLED = (
    "A sample can miss a few very heavy etalons, or overestimate them. Without it the counts are exact."
)
_KEEP_DAYS = "keep_days is {}: the figures leave live what the reads of those last days need."
_TRUNCATING = (
    "data.truncate is on: revisions would be deleted permanently, with no archive disk or archive WAL."
)

# For each shard, the etalon names to take there; None for all.
Names = Mapping[LiveShard, tuple[str, ...] | None]

# If the sample has fewer etalons of a name, that name is sampled again more densely, and at last read whole.
_ENOUGH_ETALONS = 50
_DENSER = 4
# A small store is cut into smaller blocks, so that the sample is still spread over it.
_ENOUGH_BLOCKS = 50
_SMALLEST_BLOCK = 20
# Neighbouring etalons were loaded together and are alike, so even a large store is sampled in small blocks.
_LARGEST_BLOCK = 500
_ETALONS_BY_NAME = sql.SQL(
    "SELECT coalesce(name::text, ''), count(*) FROM {etalons} WHERE lsn IS NOT NULL GROUP BY 1"
)

_MOST_HEAVIEST = 10


def survey(
    throttle: Throttle, parameters: Parameters, selection: Selection, now: datetime, sample: float
) -> ForecastFigures:
    """Reads the selected blocks, or that fraction of them, and works out what each keep would move."""
    session, heaviest = throttle.session, HeaviestEtalons(selection.relation_scopes)
    resolved = parameters.resolved(session.settings)
    reader = BlockReader(throttle, rule_of(resolved, now), heaviest, len(selection.names))

    scopes: list[tuple[Kind, str, RevisionFigures]] = []
    costs = dict.fromkeys(KEEPS, Cost())
    etalons_read = 0
    # Each kind's totals, and its number of shards.
    kinds: dict[Kind, tuple[RevisionFigures, int]] = {}
    for kind in parameters.kinds:
        names = {shard: wanted for shard, wanted in selection.names.items() if shard.kind is kind}
        if sample < 1:
            by_name, read = estimate(throttle, reader, names, parameters.etalon_block_size, sample)
        else:
            by_name = reader.read(names, parameters.etalon_block_size)
            read = sum(figures.etalons for figures in by_name.values())
        etalons_read += read
        scopes += [(kind, scope_of(kind, name, selection.relation_scopes), by_name[name]) for name in by_name]
        of_kind = sum(by_name.values(), RevisionFigures())
        model = session.retry(partial(cost_model_of, session, names))
        kinds[kind] = of_kind, len(names)
        for keep in KEEPS:
            costs[keep] += model.cost(
                of_kind.moved_by_keep[keep], of_kind.freed_by_keep[keep], of_kind.etalons
            )
    if session.settings.truncate:
        costs = {keep: Cost(live_wal_bytes=cost.live_wal_bytes) for keep, cost in costs.items()}
    else:
        for kind, leaving in reader.leaving.items():
            for keep, cost in _frozen_costs(throttle, leaving, *kinds[kind], now).items():
                costs[keep] += cost

    notes = [*session.settings.warnings, *selection.notes, *classification_notes(parameters, selection)]
    if sample < 1:
        notes.append(_SAMPLED)
    if session.settings.truncate:
        notes.append(_TRUNCATING)
    if resolved.keep_days > 0:
        notes.append(_KEEP_DAYS.format(resolved.keep_days))
    return ForecastFigures(
        made_at=now,
        parameters=parameters.model_dump(mode="json", exclude_defaults=True),
        keep_days=resolved.keep_days,
        sample=sample,
        etalons_read=etalons_read,
        scopes=by_scope(scopes),
        costs=costs,
        heaviest=tuple(heaviest.etalons),
        notes=tuple(notes),
        deletes_for_good=session.settings.truncate,
    )


def _frozen_costs(
    throttle: Throttle, leaving: LeavingSample, figures: RevisionFigures, shards: int, now: datetime
) -> dict[int, Cost]:
    # Importing pyarrow takes time and memory, so we import it only after the pass.
    from archive_pipeline.operations.forecast.compression import compression_of

    compression = compression_of(throttle, leaving, now)
    by_keep = zip(
        figures.freed_by_keep.items(), figures.one_of_each.tolist(), figures.origins.tolist(), strict=True
    )
    return {
        keep: compression.cost(size, firsts, origins, shards) for (keep, size), firsts, origins in by_keep
    }


class HeaviestEtalons:
    """Keeps the etalons with the most revisions, of those that it is offered."""

    def __init__(self, relation_scopes: Mapping[str, str | None]) -> None:
        self.etalons: list[HeavyEtalon] = []
        self._relation_scopes = relation_scopes

    def offer(
        self,
        shard: LiveShard,
        etalons: Etalons,
        sizes: Numbers | None = None,
        obsolete: Numbers | None = None,
    ) -> None:
        offered = [
            HeavyEtalon(
                kind=shard.kind,
                scope=scope_of(shard.kind, etalons.names[etalons.name[n]], self._relation_scopes),
                shard=shard.number,
                id=UUID(bytes=bytes(etalons.id[n])),
                revisions=int(etalons.revisions[n]),
                bytes=None if sizes is None else int(sizes[n]),
                obsolete=0 if obsolete is None else int(obsolete[n]),
            )
            for n in np.argsort(-etalons.revisions, kind="stable")[:_MOST_HEAVIEST]
            if etalons.revisions[n]
        ]
        # A sample may read an etalon twice.
        distinct = {(etalon.kind, etalon.id): etalon for etalon in (*self.etalons, *offered)}
        self.etalons = sorted(distinct.values(), key=lambda etalon: -etalon.revisions)[:_MOST_HEAVIEST]


class BlockReader:
    """Reads shards and counts their figures. It also feeds `heaviest`, and the samples in `leaving`."""

    def __init__(self, throttle: Throttle, rule: Rule, heaviest: HeaviestEtalons, shards: int) -> None:
        self._session, self._throttle = throttle.session, throttle
        self._rule, self._heaviest, self._observer = rule, heaviest, throttle.observer
        self._shards = shards
        self._shards_read: set[LiveShard] = set()
        # All the etalons of the shard that is being read.
        self._whole = Block(0, 0)
        self.leaving: dict[Kind, LeavingSample] = defaultdict(LeavingSample)

    def read(self, names: Names, block_size: int, fraction: float = 1) -> dict[str, RevisionFigures]:
        """Reads each block with the probability `fraction`, and returns their figures by etalon name."""
        figures: dict[str, RevisionFigures] = defaultdict(RevisionFigures)
        for shard, wanted in names.items():
            self._whole = self._session.retry(partial(self._extent, shard))
            for counted in self._read_shard(shard, wanted, block_size, fraction):
                for name, more in counted.items():
                    figures[name] += more
            self._shards_read.add(shard)
        return dict(figures)

    def _read_shard(
        self, shard: LiveShard, names: tuple[str, ...] | None, block_size: int, fraction: float
    ) -> Iterator[dict[str, RevisionFigures]]:
        rest, sweeps = self._whole, Sweeps(self._throttle, shard, names)
        # A scan reads every revision, and can't wait for a rate.
        if fraction < 1 or self._throttle.has_rate:
            yield from self._read_by_index(shard, rest, names, block_size, fraction)
            return
        while not rest.is_empty:
            with sweeps.first(rest, partial(self._report_progress, shard)) as (sweep, scan):
                if scan is None:
                    yield from self._read_by_index(shard, sweep, names, block_size, fraction)
                else:
                    yield from self._read_scan(shard, scan, block_size)
            rest = rest.beyond(sweep.last)

    def _read_scan(
        self, shard: LiveShard, scan: Scan, block_size: int
    ) -> Iterator[dict[str, RevisionFigures]]:
        yield self._figures_of_counts(shard, scan.counted(more_than=0))
        for group in scan.groups(block_size):
            part = scan.part(group, more_than=0)
            yield self._figures_of_part(shard, part, self._throttle.run(partial(self._held, shard, part)))

    def _read_by_index(
        self, shard: LiveShard, whole: Block, names: tuple[str, ...] | None, block_size: int, fraction: float
    ) -> Iterator[dict[str, RevisionFigures]]:
        for block in self._blocks(shard, whole, block_size, fraction):
            with self._throttle.permit() as permit:
                counted = permit.run(partial(self._count, shard, block, names))
                yield self._figures_of_counts(shard, counted)
                for etalons in counted.loads(self._throttle.step(REVISIONS_PER_LOAD)):
                    part = permit.run(
                        partial(self._load, shard, etalons), revisions=int(etalons.revisions.sum())
                    )
                    is_held = permit.run(partial(self._held, shard, part))
                    yield self._figures_of_part(shard, part, is_held, fraction)

    def _report_progress(self, shard: LiveShard, block: Block, share: float) -> None:
        whole = self._whole
        lsns = block.after - whole.after + share * (block.last - block.after)
        done = 0 if shard in self._shards_read else lsns / (whole.last - whole.after)
        self._observer.progress((len(self._shards_read) + done) / self._shards, str(shard))

    def _blocks(self, shard: LiveShard, rest: Block, block_size: int, fraction: float) -> Iterator[Block]:
        dice = random.Random(f"{shard} {fraction}")
        while not rest.is_empty:
            self._report_progress(shard, rest, 0)
            # One random number says how many blocks to skip, so that skipping them costs one query.
            if fraction < 1 and (passed := int(log(1 - dice.random(), 1 - fraction))):
                gap = self._session.retry(partial(self._first_block, shard, rest, passed * block_size))
                rest = Block(gap.last, rest.last)
            if rest.after < rest.last:
                block = self._session.retry(partial(self._first_block, shard, rest, block_size))
                yield block
                rest = Block(block.last, rest.last)

    def _figures_of_counts(self, shard: LiveShard, counted: RevisionCounts) -> dict[str, RevisionFigures]:
        self._heaviest.offer(shard, counted.candidates.where(counted.candidates.revisions > LARGEST_ETALON))
        return figures_of_etalons(counted)

    def _figures_of_part(
        self, shard: LiveShard, part: Part, is_held: NDArray[np.bool_], fraction: float = 1
    ) -> dict[str, RevisionFigures]:
        figures, leaves = figures_of_part(part, self._rule, is_held)
        by_etalon = partial(np.bincount, part.revisions.etalon, minlength=len(part.etalons.id))
        self._heaviest.offer(shard, part.etalons, by_etalon(part.stored_bytes), by_etalon(leaves))
        self.leaving[shard.kind].offer(shard, part, leaves, min(1, fraction))
        return figures

    def _extent(self, shard: LiveShard) -> Block:
        with self._session.store.database(shard).reading(BY_INDEX) as live:
            found = whole_block_and_size(live, shard)
        return found[0] if found else Block(0, 0)

    def _first_block(self, shard: LiveShard, within: Block, etalons: int) -> Block:
        with self._session.store.database(shard).reading(BY_INDEX) as live:
            return first_block(live, shard, within, etalons)

    def _count(self, shard: LiveShard, block: Block, names: tuple[str, ...] | None) -> RevisionCounts:
        with self._session.store.database(shard).reading(BY_INDEX) as live:
            return count_revisions(live, shard, block, names, more_than=0)

    def _load(self, shard: LiveShard, etalons: Etalons) -> Part:
        with self._session.store.database(shard).reading(BY_INDEX) as live:
            return load(live, shard, etalons)

    def _held(self, shard: LiveShard, part: Part) -> NDArray[np.bool_]:
        refresh_holds(self._session.store, shard)
        with self._session.store.database(shard).reading(BY_INDEX) as live:
            return held(self._session.store, live, shard, *part.owners)[part.revisions.origin]


def sampled_block_size(etalons: int, fraction: float) -> int:
    return min(_LARGEST_BLOCK, max(_SMALLEST_BLOCK, int(etalons * fraction / _ENOUGH_BLOCKS)))


def estimate(
    throttle: Throttle, reader: BlockReader, names: Names, block_size: int, fraction: float
) -> tuple[dict[str, RevisionFigures], int]:
    """Estimates the figures by etalon name from a sample. Also returns how many etalons it read.

    Each name's etalons are counted exactly, and its figures are scaled up from those that were read.
    """
    wanted: Counter[str] = Counter()
    all_etalons = 0
    for shard, of_shard in names.items():
        counts = throttle.run(partial(_etalons_by_name, throttle.session, shard))
        all_etalons += sum(counts.values())
        wanted.update({name: n for name, n in counts.items() if of_shard is None or name in of_shard})

    figures, etalons_read = {}, 0
    while wanted:
        whole = fraction >= 1
        if due := tuple(name for name, n in wanted.items() if whole or n * fraction >= _ENOUGH_ETALONS):
            size = min(block_size, sampled_block_size(all_etalons, fraction))
            found = reader.read(dict.fromkeys(names, due), block_size if whole else size, fraction)
            for name, sampled in found.items():
                if whole or sampled.etalons >= _ENOUGH_ETALONS:
                    figures[name] = sampled if whole else sampled.scaled_to(wanted.pop(name))
                    etalons_read += sampled.etalons
        if whole:
            break
        fraction *= _DENSER
    return figures, etalons_read


def _etalons_by_name(session: Session, shard: LiveShard) -> dict[str, int]:
    with session.store.database(shard).reading() as live:
        return dict(live.rows(shard.compose(_ETALONS_BY_NAME)))
