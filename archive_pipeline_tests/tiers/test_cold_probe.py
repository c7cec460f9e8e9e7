"""`check` proves that the cold tier works, and `status` sees that it is there."""

import threading
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest

from archive_pipeline.cold.probe_names import new_probe
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.status import cold_tier
from archive_pipeline.operations.status.overview import Section, read_overview
from archive_pipeline.session.session import Session
from archive_pipeline_tests.cli.test_check import findings
from archive_pipeline_tests.operations.status.test_metrics import login_of_the_manual, metrics
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.factory import built_once
from archive_pipeline_tests.support.history import purge, verify
from archive_pipeline_tests.support.users import unprivileged, with_mode

NOT_PROVEN = "has not proven"


@pytest.fixture
@built_once
def frozen(make_store):
    store = with_cold_tier(make_store(etalons=0, shards=1, classifier_schema=None), "live")
    store.etalon = store.add_etalon(3)
    archive(store)
    freeze(store)
    [store.file] = store.cold.files()
    store.shard_folder, store.folder = store.file.parent, store.file.parents[2]
    return store


@pytest.fixture
def probed(inject):
    """The folders to which files are written, with "" for the root."""
    folders = []
    inject(
        FaultPoint.COLD_TIER_WRITE,
        lambda verb, name: verb == "upload" and folders.append(name.rpartition("/")[0]),
    )
    return folders


def contents(store):
    return set(store.cold.root.rglob("*"))


def test_each_of_our_folders_is_probed_and_nothing_else_changes(frozen, probed, inject):
    (frozen.folder / "made-by-hand").mkdir()
    before, seen = contents(frozen), set()
    inject(FaultPoint.COLD_TIER_WRITE, lambda *_: seen.update(contents(frozen) - before))

    with with_mode(frozen.cold.root, 0o550), unprivileged():
        found = findings(frozen)

    top = frozen.folder.name
    assert probed == [top, f"{top}/record", f"{top}/record/shard-0"]
    assert found.problems == [] and NOT_PROVEN not in " ".join(found.notes)
    assert "probe in all 3 folders" in " ".join(found.facts)
    assert len(seen) == 6 and all(path.name.startswith("_probe-") for path in seen)
    assert contents(frozen) == before


def test_a_new_tier_is_probed_in_its_root(empty_store, probed):
    store = with_cold_tier(empty_store, "live")
    assert findings(store).problems == [] and probed == [""] and contents(store) == set()

    with with_mode(store.cold.root, 0o550), unprivileged():
        [problem] = findings(store).problems

    assert f"{store.cold.root} belongs to" in problem and "chmod -R" not in problem


def test_a_foreign_folder_and_an_incomplete_tier_get_no_probe(frozen, probed):
    old = frozen.cold.root / new_probe(frozen.folder.name, datetime(2020, 1, 1, tzinfo=UTC))
    old.touch()
    (frozen.folder / "_owner.txt").write_text("elsewhere:5432/archive\n")
    [problem] = findings(frozen).problems
    assert "belongs to the archive at elsewhere" in problem and probed == [""] and old.exists()

    frozen.file.unlink()
    assert NOT_PROVEN in " ".join(findings(frozen).notes) and probed == [""]


def test_a_denial_is_a_problem_unless_the_login_only_reads(frozen):
    with with_mode(frozen.shard_folder, 0o550), unprivileged():
        found = findings(frozen)
    [problem] = found.problems
    assert f"chmod -R g+rwX {frozen.folder}`" in problem and "1 of the archive's 3 folders" in problem
    assert NOT_PROVEN in " ".join(found.notes)

    frozen.configure("live", user=frozen.create_user("GRANT pg_read_all_data TO {user}"))
    permitted = findings(frozen)
    with with_mode(frozen.shard_folder, 0o550), unprivileged():
        found = findings(frozen)
    assert found.problems == permitted.problems and "cold tier" not in " ".join(found.problems)
    denial, not_proven = (note for note in found.notes if note not in permitted.notes)
    assert "Permission denied" in denial and NOT_PROVEN in not_proven


def test_a_probe_that_reads_back_wrong_is_a_problem_and_is_deleted(frozen, inject):
    def spoil(verb, name):
        if verb == "flush":
            (frozen.cold.root / f"{name}.partial").write_text("other")

    before = contents(frozen)
    inject(FaultPoint.COLD_TIER_WRITE, spoil)

    [problem] = findings(frozen).problems

    assert "did not read back" in problem and contents(frozen) == before


def test_probes_that_a_kill_has_left_are_no_data_and_are_deleted_when_old(frozen):
    def leave(age):
        names = [new_probe("", datetime.now(UTC) - age) + ending for ending in ("", ".partial")]
        paths = {folder / name for folder in (frozen.cold.root, frozen.shard_folder) for name in names}
        for path in paths:
            path.touch()
        return paths

    leave(timedelta(hours=2))
    recent = leave(timedelta(minutes=1))
    frozen.wipe(frozen.etalon)

    assert not verify(frozen).faults and purge(frozen, frozen.etalon).status == "COMPLETED"
    assert findings(frozen).problems == []
    assert frozen.cold.files() == recent


def test_the_tier_is_down_without_its_directory_or_our_folder(frozen):
    frozen.configure("live", user=login_of_the_manual(frozen))
    with with_mode(frozen.folder, 0), with_mode(frozen.cold.root, 0o100), unprivileged():
        assert metrics(frozen)["up cold_tier"] == 1

    for path in (frozen.folder, frozen.cold.root):
        path.rename(frozen.directory / f"moved-{path.name}")
        found = metrics(frozen)
        assert [name for name, value in found.items() if name[:3] == "up " and not value] == ["up cold_tier"]
        assert found["archive_revisions record cold"] == 2


@pytest.mark.slow
def test_status_says_that_the_tier_is_down_and_imports_no_pyarrow(frozen):
    frozen.folder.rename(frozen.directory / "moved")

    result = frozen.cli("status", "--json", env={"PYTHONPROFILEIMPORTTIME": 1}, fork=False, expect=0)

    assert result.json["cold_tier"]["up"] is False and "pyarrow" not in result.stderr
    assert "does not have the archive's folder" in result.stderr


def test_a_hung_tier_is_down_and_does_not_collect_threads(frozen, monkeypatch, inject, cleanup):
    monkeypatch.setattr(cold_tier, "PATIENCE_SECONDS", 0.1)
    calls, answers = [], threading.Event()
    cleanup.callback(answers.set)
    inject(FaultPoint.COLD_TIER_CALL, lambda: (calls.append(1), answers.wait()))

    def problems():
        with Session(frozen.properties) as session:
            return read_overview(session).problems

    assert "has not answered for 0.1 seconds" in problems()[Section.COLD_TIER]
    monkeypatch.setattr(cold_tier, "MOST_ABANDONED_CALLS", 1)
    assert list(problems()) == [Section.COLD_TIER] and len(calls) == 1


def test_a_second_folder_that_another_archive_has_taken_over_gets_no_probe(frozen, probed):
    (taken := frozen.cold.root / "taken").mkdir()
    (taken / "_owner.txt").write_text("elsewhere:5432/archive\n")
    with Session(frozen.properties) as session:
        partition = session.archive.partition(Kind.RECORD, 0)
        with partition.writing_alone() as archived:
            archived.files.record(id := uuid4(), f"taken/record/shard-0/{id}.parquet", 1)
            archived.commit()

    findings(frozen)

    assert frozen.folder.name in probed and "taken" not in probed
