"""Tests reach into the product only through its fault points and its public names."""

import re
from pathlib import Path

PRIVATE_PATCH = re.compile(r"""setattr\(\s*(?:[\w.]+,\s*"_|"[\w.]+\._)|^\s*[a-z_]+\._[A-Z_]+ =""", re.M)


def test_no_test_patches_a_private_name():
    assert PRIVATE_PATCH.search("monkeypatch.setattr" + '(sweeps, "_STEP", 1)')
    tests = Path(__file__).parents[1]
    assert [str(path) for path in tests.rglob("*.py") if PRIVATE_PATCH.search(path.read_text())] == []
