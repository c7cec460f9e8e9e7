"""A cold tier in a directory, and running freeze in the test's process."""

from archive_pipeline.operations.freeze.operation import Freeze
from archive_pipeline_tests.support.operations import perform_on


class Directory:
    def __init__(self, root):
        self.root = root
        root.mkdir(exist_ok=True)
        self.settings = {"data.cold.url": root}

    def path_of(self, name):
        return self.root / name

    def files(self):
        """All that are there, listed or not, but for the one that names the owner."""
        return {path for path in self.root.rglob("*") if path.is_file() and path.name != "_owner.txt"}


def with_cold_tier(store, archive="other", **options):
    """Configures the store with a directory. Later calls of `configure` keep it."""
    store.cold = Directory(store.directory / "cold")
    store.configure(archive, **options)
    return store


def freeze(store, *, observer=None, on_site=None, **values):
    """The `FreezeOutcome`. By default it freezes all, and does not vacuum. `on_site` gets the `Session`."""
    values = {"older_than_days": 0, "vacuum": False, "full_speed": True} | values
    return perform_on(store, Freeze, values, observer, on_site)


def assert_tidy(store):
    """The tier has the listed files, and no other."""
    assert store.cold.files() == set(store.frozen_files())
