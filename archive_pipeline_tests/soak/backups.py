"""What a DBA does with a backup: recovers either side from it, or rehearses on it.

A recovery loses whatever only that side received after its backup. So between the two the platform rests,
and no command moves rows to the side to be recovered. Then nothing may be lost.
"""

import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from archive_pipeline_tests.support.commands import run_cli
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.replica import BaseBackup
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

_OUR_SESSIONS = "SELECT FROM pg_stat_activity WHERE application_name = 'archive-pipeline'"


def wait_until_alone(store):
    nodes = store.nodes + store.archive_nodes
    wait_until(lambda: not any(query(node, _OUR_SESSIONS) for node in nodes), "our sessions to end")


class Backups:
    def __init__(self, store, platform, operators, dice):
        self._store, self._platform, self._operators, self._dice = store, platform, operators, dice
        self._expire = "expire", "--yes", "--keep-days", platform.model.keep_days

    def recover_live_node(self, cluster):
        """Archived revisions are live again, and live node 0 forgets a hold."""
        with self._at_rest():
            backup = cluster.back_up()
            self._operators.add_a_hold()
            report = archive(self._store, shards=self._shard())
            assert report.status == "COMPLETED", report.message
            cluster.recover(backup)
            self._store.cli(*self._expire, expect=0)

    def recover_archive(self, cluster):
        """Restored revisions are archived again, and the archive forgets a hold and the newest files.

        The tier stays as it is, or gets its older files back beside the newer ones.
        """
        store = self._store
        with self._at_rest(), tempfile.TemporaryDirectory() as saved_tier:
            backup = cluster.back_up()
            shutil.copytree(store.cold.root, saved_tier, dirs_exist_ok=True)
            self._operators.add_a_hold()
            store.cli("restore", "--shards", self._shard(), expect=0)
            store.cli("freeze", "--older-than-days", 0, "--no-vacuum", expect=0)
            cluster.recover(backup)
            if self._dice.random() < 0.5:
                shutil.copytree(saved_tier, store.cold.root, dirs_exist_ok=True)
            assert "older copy" in store.cli(*self._expire, expect=2).output
            store.cli("adopt", "--yes", expect=0)

    def rehearse_on_a_copy(self, cluster):
        """Only `data.nodes` is changed, so the copy shares the store and the tier. Production works on."""
        commands = [
            self._expire,
            ("purge", "--yes", "--confirm-mass-wipe"),
            ("freeze", "--older-than-days", 0),
            ("restore", "--all"),
            ("rebalance", "--yes", "--drain", 0),
            ("run", "--keep-single-period", 1),
        ]
        with BaseBackup(cluster.primary) as copy, tempfile.TemporaryDirectory() as staging:
            settings = self._store.properties.read_text()
            assert f":{cluster.proxy.port}" in settings
            changed = settings.replace(f":{cluster.proxy.port}", f":{copy.port}")
            Path(staging, self._store.properties.name).write_text(changed)
            for command in self._dice.sample(commands, 3):
                assert "copy" in run_cli(*command, cwd=staging, expect=2).output

    @contextmanager
    def _at_rest(self):
        with self._platform.paused(), self._operators.paused():
            wait_until_alone(self._store)
            yield

    def _shard(self):
        return self._dice.randrange(self._store.shards)
