"""Which shards have gained many revisions, judged from PostgreSQL's statistics."""

from collections import Counter

from archive_pipeline.archive.progress import last_passes
from archive_pipeline.errors import refuse_any
from archive_pipeline.operations.planning.selection import unknown_shards
from archive_pipeline.operations.site import Site
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.store.growth import inserted_revisions

# PostgreSQL's counts of inserts, by shard and kind. The keys are text, as a sensor keeps them in JSON.
Counters = dict[str, dict[str, int]]


def grown_shards(site: Site, parameters: Parameters, threshold: int, served: Counters) -> Counters:
    """The present counters of the selected shards that gained more than `threshold` since their last pass.

    `served` has the counters at which the operation was last done, even if it needed no pass for a kind.
    """
    refuse_any(unknown_shards(site, parameters.shards or ()))
    journal = site.archive.journal
    passes = last_passes(journal) if journal.exists() else {}
    selected = [
        shard
        for kind in parameters.kinds
        for shard in site.store.catalog.shards.get(kind, ())
        if parameters.shards is None or shard.number in parameters.shards
    ]
    counters: Counters = {}
    gained: Counter[str] = Counter()
    for database, shards in site.store.by_node(selected):
        with database.reading() as transaction:
            for shard, now in zip(shards, inserted_revisions(transaction, shards), strict=True):
                number, last = str(shard.number), passes.get((shard.kind, shard.number))
                counters.setdefault(number, {})[shard.kind] = now
                before = [last.inserted_revisions if last else 0, served.get(number, {}).get(shard.kind, 0)]
                # A count above the present one is from before a reset, and all that is counted now is new.
                gained[number] += now - max((count for count in before if count <= now), default=0)
    return {number: counters[number] for number in counters if gained[number] > threshold}
