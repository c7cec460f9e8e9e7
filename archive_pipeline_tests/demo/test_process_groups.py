import select
import subprocess
import sys
from pathlib import Path

import pytest

from archive_pipeline.demo.sandbox import ProcessGroups
from archive_pipeline.errors import Failure
from archive_pipeline_tests.support.waiting import wait_until

# The program's child keeps a named pipe open for as long as it lives.
OWNER = """
import os, sys
from archive_pipeline.demo.sandbox import ProcessGroups
with ProcessGroups() as processes:
    os.mkfifo(processes.directory / "pipe")
    processes.spawn("parent", ["sh", "-c", "sleep 600 > pipe & wait"], os.environ)
    print(processes.directory, flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("killed", [False, True])
def test_no_program_child_or_file_outlives_the_owner(killed):
    with subprocess.Popen(
        [sys.executable, "-c", OWNER], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as owner:
        directory = Path(owner.stdout.readline().decode().strip())
        with (directory / "pipe").open("rb") as pipe:
            if killed:
                owner.kill()
            owner.communicate()
            assert select.select([pipe], [], [], 60)[0] == [pipe]
    wait_until(lambda: not directory.exists())


def test_a_program_that_ends_is_reported_with_its_last_words():
    with ProcessGroups() as processes:
        processes.spawn("daemon", ["/bin/sh", "-c", "echo no room; exit 1"], {})
        processes.programs["daemon"].wait()
        with pytest.raises(Failure, match=r"(?s)The daemon has ended.*no room"):
            processes.check()
