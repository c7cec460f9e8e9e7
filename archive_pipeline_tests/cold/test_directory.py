"""The modes and the errors of a cold tier in a directory."""

import errno
import os
import stat
from io import BytesIO

import pytest

from archive_pipeline.cold.directory import Directory
from archive_pipeline.cold.errors import TierDenied, TierFailure, TierOutage
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.postgres.stop import Stopped
from archive_pipeline_tests.support.users import give_away, unprivileged, with_mode

NAME = "ours/record/shard-0/a.parquet"


def write(root, name=NAME, check=lambda: None):
    Directory(str(root)).write(name, BytesIO(b"rows"), check)


@pytest.mark.parametrize("umask", [0o077, 0o022, 0o000, 0o277])
def test_the_group_and_nobody_else_can_use_what_we_create(tmp_path, cleanup, umask):
    give_away(tmp_path, group=True)
    tmp_path.chmod(0o2770)
    cleanup.callback(os.umask, os.umask(umask))

    with unprivileged():
        write(tmp_path)
        write(tmp_path, "ours/_owner.txt")

    assert os.umask(umask) == umask
    created = {(each.is_dir(), stat.S_IMODE(each.stat().st_mode)) for each in tmp_path.rglob("*")}
    assert created == {(True, 0o2770), (False, 0o660)}
    assert {each.stat().st_gid for each in tmp_path.rglob("*")} == {tmp_path.stat().st_gid}


def test_another_user_of_the_group_can_read_replace_and_delete(tmp_path, cleanup):
    cleanup.callback(os.umask, os.umask(0o077))
    write(tmp_path)
    for path in tmp_path.rglob("*"):
        give_away(path, owner=True)
    directory = Directory(str(tmp_path))

    with unprivileged():
        assert directory.read(NAME, 1, 9) == b"ows"
        write(tmp_path)
        directory.delete(NAME)
        assert directory.sizes("ours") == {}


@pytest.mark.parametrize("mode", [0o000, 0o400])
def test_an_unreadable_folder_is_neither_empty_nor_missing(tmp_path, mode):
    write(tmp_path)
    directory = Directory(str(tmp_path))
    calls = [
        lambda: directory.sizes("ours"),
        lambda: directory.files_in("ours/record"),
        lambda: directory.has_folder("ours/record/shard-0"),
        lambda: directory.size(NAME),
        lambda: directory.read(NAME, 0, 1),
        lambda: directory.delete(NAME),
        lambda: write(tmp_path),
    ]
    with with_mode(tmp_path / "ours/record", mode), unprivileged():
        for call in calls:
            with pytest.raises(TierDenied, match=f"/ours/record belongs to .*g\\+rwX {tmp_path}/ours`"):
                call()


def test_only_what_is_missing_looks_missing(tmp_path):
    directory = Directory(str(tmp_path))
    assert not directory.has_folder("ours") and directory.sizes("ours") == {}
    directory.delete(NAME)
    with pytest.raises(FileNotFoundError):
        directory.size(NAME)

    (tmp_path / "ours").symlink_to("ours")
    for call in (directory.has_folder, directory.sizes):
        with pytest.raises(TierFailure, match="symbolic links"):
            call("ours")

    gone = Directory(str(tmp_path / "gone"))
    assert not gone.exists()
    for call in (gone.sizes, gone.delete, lambda name: write(tmp_path / "gone", name)):
        with pytest.raises(TierFailure, match="unmounted"):
            call(NAME)
    assert not (tmp_path / "gone").exists()


@pytest.mark.parametrize(
    ("number", "error_class", "words"),
    [
        (errno.ENOSPC, TierFailure, "disk is full"),
        (errno.EDQUOT, TierFailure, "Raise the quota"),
        (errno.EROFS, TierDenied, "mounted read-only"),
        (errno.ESTALE, TierOutage, "NFS server"),
        (errno.EIO, TierOutage, "disk is failing"),
        (errno.ETIMEDOUT, TierOutage, "does not answer"),
    ],
)
def test_an_error_is_explained_and_stores_nothing(tmp_path, inject, number, error_class, words):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    inject(FaultPoint.COLD_TIER_WRITE, fail)

    with pytest.raises(TierFailure, match=f"can't write {NAME}: .*{words}") as raised:
        write(tmp_path)

    assert raised.type is error_class and not (tmp_path / NAME).exists()


def test_a_write_that_was_given_up_during_its_flush_stores_nothing(tmp_path, inject):
    flushes = []
    inject(FaultPoint.COLD_TIER_WRITE, lambda *_: flushes.append(1))

    def check():
        if flushes:
            raise Stopped("Given up.")

    with pytest.raises(Stopped):
        write(tmp_path, check=check)

    assert not (tmp_path / NAME).exists()


def test_a_link_does_not_lead_a_write_to_another_file(tmp_path):
    (tmp_path / "private").write_text("kept")
    (tmp_path / "._owner.txt.partial").symlink_to("private")

    with pytest.raises(TierFailure):
        write(tmp_path, "_owner.txt")

    assert (tmp_path / "private").read_text() == "kept"


def test_other_threads_keep_their_umask_while_we_create_folders(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "umask", lambda _: pytest.fail("All threads share the umask."))

    write(tmp_path)


def test_a_folder_on_an_unmounted_disk_is_not_empty(tmp_path):
    (tmp_path / "ours").mkdir()
    (tmp_path / "ours/record").symlink_to(tmp_path / "unmounted")
    directory = Directory(str(tmp_path))

    for call, name in (
        (directory.sizes, "ours"),
        (directory.sizes, "ours/record/shard-0"),
        (directory.delete, NAME),
    ):
        with pytest.raises(TierFailure, match="unmounted"):
            call(name)
