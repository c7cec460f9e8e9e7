"""Making a forecast. It only reads, and only the live store."""

from collections import defaultdict
from datetime import UTC, datetime
from functools import partial

from archive_pipeline.kinds import Kind
from archive_pipeline.operations.forecasting.cost import Cost, pages_of
from archive_pipeline.operations.forecasting.figures import KEEPS, Figures
from archive_pipeline.operations.forecasting.forecast import Forecast
from archive_pipeline.operations.forecasting.heaviest import Heaviest
from archive_pipeline.operations.forecasting.reader import Reader
from archive_pipeline.operations.forecasting.sampling import estimate
from archive_pipeline.operations.pacing.pace import Pace
from archive_pipeline.operations.planning.rule import Rule
from archive_pipeline.operations.planning.selection import SELECTION_PARAMETERS, scope_of, select
from archive_pipeline.operations.reporting.observer import Observer
from archive_pipeline.operations.site import Site
from archive_pipeline.postgres.errors import before_any_write
from archive_pipeline.settings.parameters import Parameters

# The operation parameters that bear on a forecast.
FORECAST_PARAMETERS = (
    *SELECTION_PARAMETERS,
    "skip_single_period",
    "skip_multi_period",
    "keep_days",
    "etalon_block_size",
)
_SAMPLED = "A sample can miss a few very heavy etalons, or overrate them. Without it the counts are exact."
_TRUNCATING = "data.truncate is on: revisions would be deleted for good, with no archive disk or archive WAL."


def survey(site: Site, parameters: Parameters, observer: Observer, sample: float = 1) -> Forecast:
    now = datetime.now(UTC)
    with before_any_write():
        selection = select(
            site, parameters.kinds, parameters.shards, parameters.registries, parameters.classifiers
        )
    heaviest = Heaviest(selection.relation_scopes)
    pace = Pace(site, parameters, execution_id=None)
    reader = Reader(pace, Rule.of(parameters, now), heaviest, observer, len(selection.names))

    scopes: dict[tuple[Kind, str], Figures] = defaultdict(Figures)
    costs = dict.fromkeys(KEEPS, Cost())
    etalons_read = 0
    for kind in parameters.kinds:
        names = {shard: wanted for shard, wanted in selection.names.items() if shard.kind is kind}
        if sample < 1:
            by_name, read = estimate(site, reader, names, parameters.etalon_block_size, sample)
        else:
            by_name = reader.read(names, parameters.etalon_block_size)
            read = sum(figures.etalons for figures in by_name.values())
        etalons_read += read
        for name, figures in by_name.items():
            scopes[kind, scope_of(kind, name, selection.relation_scopes)] += figures
        of_kind, pages = sum(by_name.values(), Figures()), site.retrying(partial(pages_of, site, names))
        for keep in KEEPS:
            costs[keep] += pages.cost(of_kind.moved_by_keep[keep], of_kind.freed_by_keep[keep])
    if site.settings.truncate:
        costs = {keep: Cost(live_wal_bytes=cost.live_wal_bytes) for keep, cost in costs.items()}

    notes = {_SAMPLED: sample < 1, _TRUNCATING: site.settings.truncate}
    return Forecast(
        made_at=now,
        parameters=parameters.model_dump(mode="json", include={*FORECAST_PARAMETERS}, exclude_defaults=True),
        sample=sample,
        etalons_read=etalons_read,
        scopes={key: scopes[key] for key in sorted(scopes, key=lambda key: (list(Kind).index(key[0]), key))},
        costs=costs,
        heaviest=tuple(heaviest.etalons),
        notes=(*site.settings.warnings, *selection.notes, *(note for note in notes if notes[note])),
        deletes_for_good=site.settings.truncate,
    )
