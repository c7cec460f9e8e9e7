"""Keeping a restore of some of an etalon's revisions from changing its timeline.

A run can untangle an etalon, and a later run then takes revisions that the tangled timeline depended on.
Restoring the first run alone would bring the tangle back without them. So such an etalon is restored whole.
"""

from collections.abc import Sequence
from dataclasses import replace
from uuid import UUID

import numpy as np

from archive_pipeline.archive.audit import timeline_of
from archive_pipeline.archive.rows import ArchivedRow, ArchivedRows
from archive_pipeline.postgres.timeline_columns import TimelineRows, as_revisions
from archive_pipeline.store.live_history import timelines
from archive_pipeline.store.part import state_of
from archive_pipeline.store.shard import BY_INDEX
from archive_pipeline.store.store import Store
from archive_pipeline.store.whereabouts import LiveEtalon, find_etalons, find_origins
from archive_pipeline.timeline import tangled


def tangled_by(store: Store, source: ArchivedRows, rows: Sequence[ArchivedRow]) -> list[LiveEtalon]:
    """The etalons that are not tangled now, and would be with these rows."""
    kind = source.shard.kind
    homes = find_origins(store, kind, {row.origin_id for row in rows}, source.shard.number).homes
    etalons = list(find_etalons(store, {each[0].etalon_id for each in homes.values()}, [kind]).values())
    number_of = {id: number for number, etalon in enumerate(etalons) for id in etalon.origin_ids}
    with source.shard.database.reading(BY_INDEX) as archive:
        keys = [row.key for row in rows if row.origin_id in number_of]
        archived = timeline_of(archive, source.shard, state_of(source.columns), keys)
    present = [archived[:0]]
    for shard in {etalon.shard for etalon in etalons}:
        with store.database(shard).reading(BY_INDEX) as live:
            origin_ids = [id for etalon in etalons if etalon.shard == shard for id in etalon.origin_ids]
            present.append(timelines(live, shard, origin_ids)[1])
    now, then = (_tangled(np.concatenate(parts), number_of) for parts in (present, [*present, archived]))
    return [etalons[number] for number in sorted(then - now)]


def _tangled(rows: TimelineRows, number_of: dict[UUID, int]) -> set[int]:
    revisions = as_revisions(rows)
    of_origin = np.array(
        [number_of[UUID(bytes=id.tobytes())] for id in np.unique(rows["origin_id"])], np.int64
    )
    numbers, etalon = np.unique_inverse(of_origin[revisions.origin])
    return set(numbers[etalon[tangled(replace(revisions, etalon=etalon))]].tolist())
