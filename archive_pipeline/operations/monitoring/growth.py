"""Which shards have gained many revisions, judged from PostgreSQL's statistics."""

from collections import Counter, defaultdict

from archive_pipeline.errors import refuse_any
from archive_pipeline.operations.monitoring.coverage import read_coverage
from archive_pipeline.operations.planning.selection import unknown_shards
from archive_pipeline.operations.site import Site
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.store.growth import inserted_revisions

# PostgreSQL's counts of inserts, by shard and kind. The keys are text, as a sensor keeps them in JSON.
Counters = dict[str, dict[str, int]]


def grown_shards(site: Site, parameters: Parameters, threshold: int, served: Counters) -> Counters:
    """The present counters of the shards that gained more than `threshold` since the selection was covered.

    `served` has the counters at which an operation that the journal doesn't record was last done.
    """
    refuse_any(unknown_shards(site, parameters.shards or ()))
    selected = [
        shard
        for kind in parameters.kinds
        for shard in site.store.catalog.shards.get(kind, ())
        if parameters.shards is None or shard.number in parameters.shards
    ]
    places = [(shard.kind, shard.number) for shard in selected]
    covered_at = defaultdict(list)
    # A tick has no time to scan the store for its scopes. Not knowing them costs one launch at most.
    for each in read_coverage(site.archive.journal, parameters, places, scopes_on=lambda *_: None):
        covered_at[each.kind, each.shard].append(each.as_of.inserted_revisions if each.as_of else 0)
    counters: Counters = {}
    gained: Counter[str] = Counter()
    for database, shards in site.store.by_node(selected):
        with database.reading() as transaction:
            for shard, now in zip(shards, inserted_revisions(transaction, shards), strict=True):
                number = str(shard.number)
                counters.setdefault(number, {})[shard.kind] = now
                gained[number] += min(
                    max(_gain(count, now) for count in covered_at[shard.kind, shard.number]),
                    _gain(served.get(number, {}).get(shard.kind, 0), now),
                )
    return {number: counters[number] for number in counters if gained[number] > threshold}


def _gain(before: int, now: int) -> int:
    # A count above the present one is from before a reset, and all that is counted now is new.
    return now - before if before <= now else now
