"""The entry point of `archive-pipeline`, which sets up the process before anything large is imported."""

import gc
import os
import sys

from archive_pipeline.cli import streams
from archive_pipeline.cli.imports import lasting_objects


def main() -> None:
    streams.guard()
    # We do no linear algebra, and NumPy's import would start a thread that spins for each core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(200_000)
    with lasting_objects():
        from archive_pipeline.cli.app import app
    status: int | str | None = 0
    try:
        app()
    except SystemExit as ending:
        status = ending.code
    finally:
        streams.finish()
        # The collector would walk everything once more at exit.
        gc.freeze()
    sys.exit(status or streams.exit_status())
