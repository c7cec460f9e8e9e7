"""Minutes of random faults against archive and restore, under live traffic.

    python -m archive_pipeline_tests.soak [--minutes 4] [--seed 1]

The seed fixes the stores, the writes and the faults. Where each fault lands depends on the machine's timing.
"""

import argparse
import random
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

from archive_pipeline.demo.server import EmbeddedPostgres
from archive_pipeline_tests.support.engine import archive, journal, start_archiving
from archive_pipeline_tests.support.factory import StoreFactory, Templates
from archive_pipeline_tests.support.history import counted, orphans, restore
from archive_pipeline_tests.support.proxy import Proxy
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.traffic import Traffic
from archive_pipeline_tests.support.waiting import wait_until

SERVER = {"fsync": "off", "synchronous_commit": "off", "wal_writer_delay": "10s"}
SHAPE = {"shards": 2, "etalons": 300, "kinds": ("record",), "classifier_schema": None}
FAULTS = {"cut": 6, "outage": 2, "crash": 4, "kill": 3}
ROUND_SECONDS = 20


class Round:
    """New stores on the same servers, an archive operation and a restore always running, then the checks."""

    def __init__(self, servers, make_store, cleanup, dice, totals):
        self.servers, self.dice, self.totals = servers, dice, totals
        shape = SHAPE | {"seed": dice.randrange(2**30)}
        self.store = make_store(servers=[servers["live"]], **shape)
        self.twin = make_store(**shape)
        self.databases = [self.store.nodes[0], make_store.database(servers["archive"])]
        self.proxies = live, other = [cleanup.enter_context(Proxy(each)) for each in self.databases]
        limits = {"data.threads": 3, "data.threads.cluster": 3}
        self.store.configure(self.databases[1], limits, live=[live.database], archive_via=[other.database])
        for database in self.databases:
            query(database, "CHECKPOINT")
        archive(self.store, keep_single_period=10, keep_multi_period=10)
        self.running = {}
        self.traffic = Traffic(self.store, self.twin, dice.random())

    def play(self):
        ends = time.monotonic() + ROUND_SECONDS
        with self.traffic:
            while time.monotonic() < ends:
                self.keep_running()
                time.sleep(self.dice.uniform(0.2, 2))
                [fault] = self.dice.choices(list(FAULTS), list(FAULTS.values()))
                getattr(self, fault)()
                self.totals[fault] += 1
                self.traffic.check()
            for process in self.running.values():
                process.kill()
                process.wait()
        self.totals["platform writes"] += self.traffic.writes.total()
        self.check()

    def keep_running(self):
        size = self.dice.choice([5, 20, 100])
        starts = {
            "archive": lambda: start_archiving(self.store, revision_block_size=size, etalon_block_size=20),
            "restore": lambda: self.store.start_cli("restore", "--all", "--revision-block-size", size),
        }
        for name, start in starts.items():
            process = self.running.get(name)
            if process and process.poll() is None:
                continue
            if process:
                self.totals[f"{name} {outcome(process)}"] += 1
            self.running[name] = start()

    def cut(self):
        self.dice.choice(self.proxies).cut()

    def outage(self):
        proxy = self.dice.choice(self.proxies)
        proxy.cut(refuse=True)
        time.sleep(self.dice.uniform(0, 0.5))
        proxy.resume()

    def crash(self):
        server = self.servers[self.dice.choice(["live", "archive"])]
        with self.traffic.pause:
            server.stop("immediate")
            server.start()

    def kill(self):
        self.running[self.dice.choice(list(self.running))].kill()

    def check(self):
        ours = "SELECT FROM pg_stat_activity WHERE application_name = 'archive-pipeline'"
        wait_until(lambda: not any(query(each, ours) for each in self.databases), "our sessions to end")
        archived = len(self.store.archived_rows())
        assert counted(self.store) == archived
        for row in journal(self.store)[1:]:
            self.totals[f"revisions moved by {row['mode']} under faults, at least"] += row["moved"]
        self.traffic.assert_nothing_lost(doubles=True)

        report = restore(self.store)
        assert report.status == "COMPLETED", report.message
        assert orphans(self.store) == []
        assert self.store.live_rows() == self.twin.live_rows()
        self.traffic.assert_nothing_lost()


def outcome(process):
    result = process.finish()
    assert "Traceback" not in result.output, result.output
    if result.returncode < 0:
        return "killed"
    # A node that is down when we first try it is a refusal. Any later fault must be ridden out.
    assert result.returncode in (0, 2), result.output
    return "refused" if result.returncode else "completed"


def soak(minutes, seed):
    dice, totals, ends = random.Random(seed), Counter(), time.monotonic() + minutes * 60
    with ExitStack() as stack:
        servers = {
            side: stack.enter_context(EmbeddedPostgres(SERVER)) for side in ("live", "archive", "twin")
        }
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        directories = SimpleNamespace(mktemp=lambda name: Path(tempfile.mkdtemp(name, dir=directory)))
        while time.monotonic() < ends:
            with ExitStack() as cleanup:
                make_store = StoreFactory(Templates(servers["twin"]), directories, cleanup)
                Round(servers, make_store, cleanup, dice, totals).play()
            totals["rounds"] += 1
            print(f"Round {totals['rounds']}: nothing lost, no read changed.", flush=True)
    for name, count in sorted(totals.items()):
        print(f"{count:>8,}  {name}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=4)
    parser.add_argument("--seed", type=int, default=1)
    soak(**vars(parser.parse_args()))
