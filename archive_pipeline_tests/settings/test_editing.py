import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import javaproperties
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from archive_pipeline.errors import Refusal
from archive_pipeline.settings.editing import SettingChange, change_settings, preview_changes
from archive_pipeline.settings.properties import PropertiesFile
from archive_pipeline.settings.system import Key, load_settings

START = (
    b"\xef\xbb\xbf# \xef\xf0\r\n" + Key.NODES.encode() + b"=0:a:u@p:a,\\\r\n 1:b:u@p:b\r\nx=\xff\\u0041\r\n"
)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"  KEY = 2 \r\n#KEY=5\r\n", b"  KEY = 8 \r\n#KEY=5\r\n"),
        (b"KEY:2", b"KEY:8"),
        (b"KEY\t2\rKEY.cluster=2\r", b"KEY\t8\rKEY.cluster=2\r"),
        (b"KEY=\\\r\n   2\r\ny=1", b"KEY=\\\r\n   8\r\ny=1"),
        (b"KEY=1\\\n 2\ny=1", b"KEY=8\ny=1"),
        (b"KEY=2\nKEY=3\n", b"KEY=2\nKEY=8\n"),
        (b"KEY=${UNSET_THREADS:2}\n", b"KEY=8\n"),
        (b"KEY\n", b"KEY=8\n"),
        (b"", b"KEY=8\r\n"),
        (b"# end", b"# end\r\nKEY=8\r\n"),
        (b"y=1\\", b"y=1\\\r\n\r\nKEY=8\r\n"),
    ],
)
def test_every_other_byte_stays(tmp_path, before, after):
    path = tmp_path / "backend.properties"
    path.write_bytes(START + before.replace(b"KEY", Key.THREADS.encode()))
    change_settings(path, threads=8)
    assert path.read_bytes() == START + after.replace(b"KEY", Key.THREADS.encode())
    assert load_settings(path).threads == 8


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(["k", "k=", "x", "=", ":", " ", "\\", "\\\n", "\n", "\r\n", "\r", "#"])))
def test_setting_one_key_changes_no_other(pieces):
    text = "".join(pieces)
    file = PropertiesFile(b"", tuple(javaproperties.parse(text)))
    written = PropertiesFile(b"", tuple(javaproperties.parse(file.with_value("k", "8").to_bytes())))
    assert dict(written.entries) == dict(file.entries) | {"k": "8"}


def test_a_preview_tells_the_changes_and_writes_nothing(properties):
    path = properties(f"{Key.THREADS}=many")
    before = path.read_bytes()
    wanted = {"threads": 2, "cluster_threads": 1, "truncate": True}
    expected = [SettingChange(Key.THREADS, None, 2), SettingChange(Key.TRUNCATE, False, True)]
    assert preview_changes(path, **wanted) == expected
    assert path.read_bytes() == before
    assert change_settings(path, **wanted) == expected
    assert list(map(str, expected)) == ["data.threads: invalid -> 2", "data.truncate: false -> true"]
    assert load_settings(path).truncate is True
    assert change_settings(path, **wanted) == []


def test_a_link_the_mode_and_the_owner_stay(properties, tmp_path):
    path = properties()
    path.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    os.utime(path, (0, 0))
    before = path.stat()
    link = tmp_path / "link"
    link.symlink_to(path.name)
    change_settings(link, threads=2)
    after = path.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)
    assert after.st_mtime > 0
    assert link.is_symlink()
    assert load_settings(path).threads == 2
    assert set(tmp_path.iterdir()) == {path, link}


def test_concurrent_edits_lose_nothing_and_readers_see_whole_files(properties):
    path = properties()

    def count_up(name):
        for value in range(2, 20):
            (change,) = change_settings(path, **{name: value})
            assert change.old == value - 1 == getattr(load_settings(path), name) - 1

    with ThreadPoolExecutor() as pool:
        list(pool.map(count_up, ["threads", "cluster_threads"]))


@pytest.mark.parametrize("edit", [preview_changes, change_settings])
@pytest.mark.parametrize("directory", [False, True])
def test_read_only_is_refused_even_to_root(properties, edit, directory):
    path = properties()
    before = path.read_bytes()
    locked = path.parent if directory else path
    locked.chmod(0o555)
    with pytest.raises(Refusal, match=f"{locked} is read-only"):
        edit(path, threads=2)
    locked.chmod(0o755)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("code", "cause"), [(errno.EBUSY, "Mount its directory"), (errno.ENOSPC, "No space")]
)
def test_a_failed_swap_leaves_things_as_they_were(properties, monkeypatch, code, cause):
    def fail(*_):  # Mounting takes privileges that a test run doesn't have.
        raise OSError(code, os.strerror(code))

    path = properties()
    before = path.read_bytes()
    monkeypatch.setattr(Path, "replace", fail)
    with pytest.raises(Refusal, match=cause):
        change_settings(path, threads=2)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == {path: before}


@pytest.mark.parametrize(
    "bad", [{"threads": 0}, {"threads": 257}, {"threads": True}, {"keep_days": -1}, {"truncate": "false"}]
)
def test_one_bad_value_stops_the_whole_edit(properties, bad):
    path = properties()
    with pytest.raises(Refusal, match="must be"):
        change_settings(path, cluster_threads=2, **bad)
    assert load_settings(path).cluster_threads == 1


def test_a_file_that_we_cant_read_as_the_platforms_is_left_alone(properties):
    path = properties()
    content = path.read_text().encode("utf-16")
    path.write_bytes(content)
    with pytest.raises(Refusal, match="UTF-8"):
        change_settings(path, threads=2)
    assert path.read_bytes() == content
