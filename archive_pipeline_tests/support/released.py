"""Runs the command of an earlier release, taken from git's history, to get what that release stored."""

import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

# For each format version, the commit that was released with it.
COMMITS = {1: "a8d5d41", 5: "bb06284"}
_MAIN = "from archive_pipeline.cli.main import main; main()"


@cache
def released_source(version):
    directory = tempfile.TemporaryDirectory()
    packed = subprocess.run(
        ["git", "archive", COMMITS[version], "archive_pipeline"],
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        check=True,
    )
    subprocess.run(["tar", "-x", "-C", directory.name], input=packed.stdout, check=True)
    # This directory takes the place of that one in PYTHONPATH.
    shutil.copy(Path(__file__).with_name("startup") / "sitecustomize.py", directory.name)
    return directory


def released_cli(store, *arguments, version=1, expect=0):
    """`store.cli`, with the code of that format version."""
    environment = {"PYTHONPATH": released_source(version).name}
    return store.cli("-c", _MAIN, *arguments, program=sys.executable, env=environment, expect=expect)
