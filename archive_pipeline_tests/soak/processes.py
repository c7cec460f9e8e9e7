"""Commands in processes of their own, forked from one that has done the imports.

A command that is killed every few seconds would otherwise spend its life importing.
"""

import json
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import archive_pipeline.cli.app
import archive_pipeline.operations.freeze.freezer  # noqa: F401 - It brings pyarrow.
from archive_pipeline.cli.main import main
from archive_pipeline.errors import ArchivePipelineError
from archive_pipeline.selection import sweeps
from archive_pipeline_tests.support.commands import Result, clean_environment
from archive_pipeline_tests.support.engine import archive

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__])


class Process:
    """`work` is `command_line` or `archiving`. It runs in the directory of the store's backend.properties."""

    def __init__(self, store, work, *arguments):
        self._arguments = arguments
        self._outputs = Path(tempfile.mkdtemp(dir=store.directory))
        for stream in ("stdout", "stderr"):
            (self._outputs / stream).touch()
        self._process = _CONTEXT.Process(
            target=_run, args=[store.directory, self._outputs, work, arguments], daemon=True
        )
        self._process.start()

    def kill(self):
        self._process.kill()

    def result(self):
        """None while it runs. Never ask while another thread starts a process, which collects them too."""
        if (status := self._process.exitcode) is None:
            return None
        printed = [(self._outputs / stream).read_text(encoding="utf-8") for stream in ("stdout", "stderr")]
        return Result(self._arguments, status, *printed)


def command_line(*arguments):
    sys.argv = ["archive-pipeline", *map(str, arguments), "--json"]
    main()


def archiving(parameters):
    """`run` without Dagster, which would add seconds to each start."""
    try:
        report = archive(SimpleNamespace(properties=Path("backend.properties")), **parameters)
    except ArchivePipelineError as error:
        print(json.dumps({"message": str(error)}))
        sys.exit(error.exit_status)
    print(json.dumps(report.as_json()))
    sys.exit(int(report.status == "FAILED"))


def _run(directory, outputs, work, arguments):
    environment = clean_environment()
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(directory)
    # The soak's shards are small, so half of the commands are made to take them for large ones.
    if os.getpid() % 2:
        sweeps.FEWEST_PAGES = 0
    for stream in ("stdout", "stderr"):
        with (outputs / stream).open("wb") as file:
            os.dup2(file.fileno(), getattr(sys, stream).fileno())
    work(*arguments)
