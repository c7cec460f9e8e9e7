"""Processes of two releases can meet on one store, and one can go on from where the other stopped."""

import re
import subprocess
import sys
from pathlib import Path

import archive_pipeline
from archive_pipeline.journal.executions import Mode
from archive_pipeline.operations.run.plan import resume_key_of
from archive_pipeline.postgres.locks import lock_class
from archive_pipeline.settings.parameters import ResolvedParameters
from archive_pipeline_tests.support.released import released_source

_RELEASED = """
from archive_pipeline.operations.archiving.resuming import Mode, Parameters, resume_key_of
from archive_pipeline.postgres.locks import lock_class
print(lock_class("slot"), resume_key_of(Parameters(shards="1-2", keep_days=3), Mode.ARCHIVE, [("person", 1)]))
print(resume_key_of(Parameters(), Mode.ARCHIVE, None))
"""


def lock_names(package):
    texts = (path.read_text(encoding="utf-8") for path in Path(package).rglob("*.py"))
    return {name for text in texts for name in re.findall(r'lock_class\(f?"([^"]+)"\)', text)}


def test_the_locks_keep_their_names():
    # This one only kept two compactions from each collecting some of the slots, and none collects them now.
    released = lock_names(released_source(1).name) - {"compaction"}
    assert {"slot", "{side} {kind}"} <= released <= lock_names(Path(archive_pipeline.__file__).parent)


def test_a_locks_number_and_the_resume_key_are_computed_as_before():
    released = subprocess.check_output(
        [sys.executable, "-c", _RELEASED], cwd=released_source(1).name, text=True
    )
    key = resume_key_of(ResolvedParameters(shards="1-2", keep_days=3), Mode.ARCHIVE, [("person", 1)])
    with_no_days = resume_key_of(ResolvedParameters(keep_days=0), Mode.ARCHIVE, None)
    assert released.split() == [str(lock_class("slot")), key, with_no_days]
