"""Random faults against every command that moves or erases rows, while the platform writes.

    python -m archive_pipeline_tests.soak [--faults 1000] [--seed 1]

The seed fixes the stores and the faults. What each fault meets depends on the machine's timing.
"""

import argparse
import random
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

from archive_pipeline_tests.soak.round import Round
from archive_pipeline_tests.support.cluster import SETTINGS, Cluster
from archive_pipeline_tests.support.factory import StoreFactory, Templates
from archive_pipeline_tests.support.servers import QuickPostgres

FAULTS_PER_ROUND = 100


def soak(faults, seed):
    dice, totals, began = random.Random(seed), Counter(), time.monotonic()
    with ExitStack() as stack:
        *live, archive = [stack.enter_context(Cluster()) for _ in range(3)]
        twin_server = stack.enter_context(QuickPostgres(SETTINGS))
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        directories = SimpleNamespace(mktemp=lambda name: Path(tempfile.mkdtemp(name, dir=directory)))
        try:
            while (left := faults - totals["faults"]) > 0:
                with ExitStack() as cleanup:
                    templates = cleanup.enter_context(closing(Templates(twin_server)))
                    make_store = StoreFactory(templates, directories, cleanup)
                    Round(live, archive, make_store, dice.random(), totals).play(min(left, FAULTS_PER_ROUND))
                for cluster in (*live, archive):
                    cluster.drop_databases()
                totals["rounds"] += 1
                print(
                    f"{totals['faults']:,} faults in {time.monotonic() - began:.0f} s: "
                    "nothing lost, nothing erased by mistake, no read changed.",
                    flush=True,
                )
        finally:
            totals["seconds"] = round(time.monotonic() - began)
            for name, count in sorted(totals.items()):
                print(f"{count:>8,}  {name}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    soak(**vars(parser.parse_args()))
