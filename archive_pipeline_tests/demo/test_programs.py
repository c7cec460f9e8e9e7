import pytest

from archive_pipeline.demo import programs
from archive_pipeline.demo.programs import BIN_VARIABLE, find_programs
from archive_pipeline.demo.sandbox import Sandbox
from archive_pipeline.errors import Refusal


@pytest.fixture
def install(cleanup):
    """Makes a directory of scripts that only tell their version, where the server's user can run them."""

    def install(version, names=("postgres", "initdb")):
        sandbox = Sandbox()
        cleanup.callback(sandbox.close)
        for name in names:
            sandbox.write(name, f"#!/bin/sh\necho '{name} (PostgreSQL) {version}'\n").chmod(0o755)
        return sandbox.directory

    return install


@pytest.fixture
def cache(monkeypatch, tmp_path):
    """Hides the machine's PostgreSQL, and gives the path of an empty cache."""
    monkeypatch.delenv(BIN_VARIABLE, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(programs, "PACKAGED_DIRECTORIES", ())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(programs, "ROOT_CACHE", tmp_path)
    return tmp_path / "archive-pipeline"


def test_the_chosen_directory_wins(install, monkeypatch):
    chosen = install("18beta1")
    monkeypatch.setenv(BIN_VARIABLE, str(chosen))
    assert find_programs() == chosen


@pytest.mark.parametrize(
    ("version", "names", "cause"),
    [("14.9", ["postgres", "initdb"], "PostgreSQL 14"), ("16.1", ["psql"], "no program postgres")],
)
def test_a_bad_choice_is_refused_and_not_replaced(install, monkeypatch, version, names, cause):
    monkeypatch.setenv(BIN_VARIABLE, str(install(version, names)))
    with pytest.raises(Refusal, match=f"{BIN_VARIABLE} is .*{cause}"):
        find_programs()


def test_an_old_server_on_the_path_is_passed_over(install, cache, monkeypatch):
    packaged = install("16.1")
    monkeypatch.setenv("PATH", str(install("13.2")))
    monkeypatch.setattr(programs, "PACKAGED_DIRECTORIES", [str(packaged.relative_to("/"))])
    assert find_programs() == packaged


@pytest.mark.parametrize("opened", [".", ".."])
def test_a_cache_that_others_can_write_to_is_not_trusted(cache, opened):
    (cache / "postgresql").mkdir(parents=True)
    (cache / "postgresql" / ".complete").touch()
    (cache / opened).chmod(0o777)
    with pytest.raises(Refusal, match=rf"(?s)another user can write to .*Install one.*{BIN_VARIABLE}"):
        find_programs()


def test_a_complete_download_is_used_again(cache):
    prefix = cache / "postgresql"
    prefix.mkdir(parents=True)
    (prefix / ".complete").touch()
    assert programs.install("postgresql", ">=15") == prefix.resolve()
