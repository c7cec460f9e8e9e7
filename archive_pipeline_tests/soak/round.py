"""One round: new stores on the same servers, faults while everyone works, and then the verdict."""

import random
import time
from contextlib import nullcontext

from archive_pipeline_tests.soak.backups import Backups, wait_until_alone
from archive_pipeline_tests.soak.operators import Operators
from archive_pipeline_tests.soak.oracle import Oracle
from archive_pipeline_tests.soak.platform import Platform
from archive_pipeline_tests.support.cold import Directory
from archive_pipeline_tests.support.engine import archive

_SHAPE = {"shards": 4, "etalons": 60}
_FAULTS = {
    "cut": 11,
    "outage": 4,
    "kill": 6,
    "crash": 5,
    "failover": 3,
    "lag": 1,
    "recovery": 2,
    "rehearsal": 1,
}
_MEAN_SECONDS_BETWEEN_FAULTS = 0.7
# A batch gives a standby one second, so some lags are shorter than that and some longer.
_LAG_SECONDS = (0.3, 1.6)


class Round:
    def __init__(self, live, archive_cluster, make_store, seed, totals):
        self._live, self._archive = live, archive_cluster
        self._dice, self._totals = random.Random(seed), totals
        shape = _SHAPE | {"seed": self._dice.randrange(2**30)}
        self._store = store = make_store(servers=live, **shape)
        twin = make_store(servers=[None], **shape)
        databases = [make_store.database(archive_cluster) for _ in range(2)]
        store.cold = Directory(store.directory / "cold")
        store.configure(
            databases,
            {"data.threads": 5, "data.threads.cluster": 5},
            live=[cluster.proxy.route(node) for cluster, node in zip(live, store.nodes, strict=True)],
            archive_via=list(map(archive_cluster.proxy.route, databases)),
        )
        archive(store, keep_single_period=3, keep_multi_period=3)
        for cluster in (*live, archive_cluster):
            cluster.make_durable()
        self._platform = Platform(store, twin, self._dice.random())
        self._operators = Operators(store, self._platform, self._dice.random())
        self._oracle = Oracle(store, twin, self._platform.model)
        self._backups = Backups(store, self._platform, self._operators, self._dice)

    def play(self, faults):
        try:
            with self._platform, self._operators:
                for _ in range(faults):
                    self._inflict_a_fault()
                    self._platform.check()
                    self._operators.check()
                    self._oracle.watch()
            wait_until_alone(self._store)
            self._oracle.judge()
        finally:
            self._totals.update({f"platform: {name}": n for name, n in self._platform.writes.items()})
            self._totals.update(self._operators.totals + self._oracle.totals)

    def _inflict_a_fault(self):
        dice = self._dice
        time.sleep(dice.expovariate(1 / _MEAN_SECONDS_BETWEEN_FAULTS))
        [fault] = dice.choices(list(_FAULTS), list(_FAULTS.values()))
        cluster = dice.choice(self._live) if dice.random() < 0.5 else self._archive
        getattr(self, f"_{fault}")(cluster)
        self._totals.update(["faults", f"faults: {fault}"])

    def _kill(self, _):
        self._operators.kill_one(self._dice.random())

    def _cut(self, cluster):
        cluster.proxy.cut()

    def _outage(self, cluster):
        cluster.proxy.cut(refuse=True)
        time.sleep(self._dice.uniform(0, 0.3))
        cluster.proxy.resume()

    def _crash(self, cluster):
        with self._sparing_the_platform(cluster):
            cluster.crash()

    def _lag(self, cluster):
        with cluster.standby.frozen():
            self._let_it_lag()

    def _failover(self, cluster):
        with self._sparing_the_platform(cluster):
            lost_bytes = cluster.fail_over(self._let_it_lag)
        cluster.add_standby()
        side = self._side(cluster)
        self._totals[f"failovers of {side}"] += 1
        self._totals[f"failovers of {side} that lost flushed WAL"] += lost_bytes > 0

    def _recovery(self, cluster):
        if cluster is self._archive:
            self._backups.recover_archive(cluster)
        else:
            self._backups.recover_live_node(cluster)
        self._totals[f"recoveries of {self._side(cluster)}"] += 1

    def _rehearsal(self, _):
        self._backups.rehearse_on_a_copy(self._archive)

    def _side(self, cluster):
        return "the archive" if cluster is self._archive else "a live node"

    def _let_it_lag(self):
        time.sleep(self._dice.uniform(*_LAG_SECONDS))

    def _sparing_the_platform(self, cluster):
        """The twin has every write of the platform's, so the store must lose none. It may lose ours."""
        return nullcontext() if cluster is self._archive else self._platform.paused()
