"""The other commands, on revisions that are frozen."""

import subprocess
import sys

import pytest

from archive_pipeline.errors import ArchivePipelineError, Refusal
from archive_pipeline.operations.history import read_past
from archive_pipeline.operations.history.payloads import export
from archive_pipeline.operations.history.report import as_json
from archive_pipeline.operations.history.revisions import read_history
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.tiers import cold_files
from archive_pipeline_tests.support.cold import assert_tidy, freeze
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.history import (
    adopt,
    copy_back,
    hold,
    in_archive,
    orphans,
    purge,
    remove_hold,
    restore,
    verify,
)


def history(store, etalon, directory=None):
    with Session(store.properties) as session:
        if directory:
            export(
                session, read_history(session, etalon.id, Parameters()), directory, Parameters(), Observer()
            )
            return {path.name: path.read_bytes() for path in directory.iterdir()}
        return as_json(read_past(session, etalon.id, None, Parameters(), Observer()))["revisions"]


def freeze_up_to(store, revision):
    in_archive(
        store,
        "UPDATE {schema}.record_vistory SET archived_at = '2020-01-01' WHERE revision <= %s",
        [revision],
    )
    freeze(store, older_than_days=1)


@pytest.mark.slow
def test_history_and_its_export_are_the_same_in_either_tier(small, tmp_path):
    in_archive(small, "UPDATE {schema}.record_vistory SET archived_at = '2020-01-01' WHERE revision <= 3")
    before, payloads = history(small, small.first), history(small, small.first, tmp_path / "before")

    freeze_up_to(small, 3)

    after = history(small, small.first)
    assert [row.pop("frozen") for row in after] == [True] * 3 + [False] * 3
    assert after == [{name: row[name] for name in after[0]} for row in before]
    assert history(small, small.first, tmp_path / "after") == payloads


@pytest.mark.slow
@pytest.mark.parametrize("harm", ["deleted", "flipped", "unmounted", "unset"])
def test_a_bad_tier_is_an_error_and_never_no_revisions(small, harm):
    freeze(small)
    small.wipe(small.second)
    [path] = small.cold.files()
    content = path.read_bytes()
    if harm == "deleted":
        path.unlink()
    elif harm == "flipped":
        path.write_bytes(content[:60] + bytes(byte ^ 1 for byte in content[60:4000]) + content[4000:])
    elif harm == "unmounted":
        small.cold.root.rename(small.directory / "away")
    else:
        small.configure("other", {"data.cold.url": None})

    for command in (lambda: history(small, small.first), lambda: purge(small, small.second)):
        with pytest.raises(ArchivePipelineError, match=r"cold.tier|data\.cold\.url"):
            command()
    if harm in ("deleted", "flipped"):
        findings = verify(small)
        assert findings.faults == {"bad_files": 1} and path.name in findings.headline
    else:
        with pytest.raises(ArchivePipelineError, match=r"data\.cold\.url"):
            verify(small)
    if harm == "flipped":
        assert restore(small).status == "FAILED"
    else:
        with pytest.raises(Refusal):
            restore(small)
    # Archiving does not need the tier.
    small.append(small.first)
    assert archive(small).totals.moved == 1


@pytest.mark.slow
def test_verify_finds_a_needed_revision_a_lost_list_and_an_unknown_file(small):
    freeze(small)
    small.query_shards("DELETE FROM {vistory} WHERE origin_id = %s", [small.first.origins[0]])
    assert verify(small).faults == {"needed": 5}

    [path] = small.cold.files()
    in_archive(small, "DELETE FROM {schema}.cold_file")
    findings = verify(small)
    assert findings.faults == {"missing": 10, "unknown_files": 1} and str(path) in findings.headline
    freeze(small)
    assert path.exists()


@pytest.mark.slow
def test_restore_thaws_only_what_it_is_asked_for(small, monkeypatch):
    freeze_up_to(small, 3)

    assert restore(small, small.first, dry_run=True).totals.moved == 5
    assert restore(small, small.first).totals.moved == 5

    assert [row.revision for row in small.frozen_rows()] == [1, 2, 3]
    assert small.archived_revisions(small.first) == []
    small.assert_conserved(small.original)
    assert_tidy(small)
    assert not verify(small).faults


@pytest.mark.slow
def test_on_a_busy_server_a_file_is_thawed_in_several_transactions(small, monkeypatch):
    monkeypatch.setattr("archive_pipeline.cold.parquet.GROUP_ROWS", 3)
    freeze(small)
    monkeypatch.setattr(cold_files, "FULL_BYTES", 1)
    [(operation_id,)] = in_archive(small, "SELECT operation_id FROM {schema}.archived_count")

    assert restore(small, operation_id=operation_id).totals.moved == 10

    assert small.snapshot() == small.original and small.cold.files() == set()


@pytest.mark.slow
def test_purge_rewrites_the_files_and_heeds_a_hold(small):
    freeze_up_to(small, 3)
    secret = str(small.first.origins[0]).encode()
    small.wipe(small.first)
    hold(small, small.first)
    receipt = purge(small, small.first)
    assert (receipt.wiped.revisions, receipt.held.revisions) == (0, 5)
    remove_hold(small, small.first)
    [old] = small.cold.files()
    assert secret in old.read_bytes() and len(history(small, small.first)) == 5
    assert purge(small, erase=False).wiped.revisions == 5

    receipt = purge(small, small.first)

    assert (receipt.status, receipt.wiped.revisions) == ("COMPLETED", 5)
    [new] = small.cold.files()
    assert new != old and secret not in new.read_bytes()
    assert small.archived_revisions(small.first) == [] and len(small.archived_revisions(small.second)) == 5
    for table in ("archived_origin", "frozen_origin"):
        assert in_archive(small, f"SELECT origin_id FROM {{schema}}.{table}") == [small.second.origins]
    assert not verify(small).faults


@pytest.mark.slow
def test_purge_removes_a_live_copy_that_the_wipe_missed(small):
    small.wipe(small.first)
    copy_back(small, small.first, 2)
    freeze(small)

    assert purge(small, small.first).wiped.revisions == 5

    assert orphans(small) == [] and small.archived_revisions(small.first) == []


@pytest.mark.slow
def test_a_revision_that_is_live_and_frozen_ends_in_one_place(small):
    copy_back(small, small.first, 2)
    copy_back(small, small.second, 2)
    freeze(small)
    assert verify(small).faults == {"in_both_places": 2}

    restore(small, small.second)
    assert archive(small, full_scan=True).totals.moved == 6

    small.assert_conserved(small.original)
    assert not verify(small).faults


@pytest.mark.slow
def test_run_keeps_a_live_revision_that_differs_from_its_frozen_copy(small):
    copy_back(small, small.first, 2)
    small.query_shards("UPDATE {vistory} SET created_by = 'other' WHERE revision = 2")
    freeze(small)

    assert archive(small, full_scan=True).totals.conflicts == 1

    assert small.live_revisions(small.first) == [2, 6] and len(small.archived_rows()) == 10


@pytest.mark.slow
def test_freeze_keeps_one_of_two_equal_copies_and_both_of_two_that_differ(small):
    in_archive(small, "CREATE TABLE backup AS SELECT * FROM {schema}.record_vistory WHERE revision = 2")
    freeze(small)
    in_archive(
        small,
        "UPDATE backup SET (created_by, archive_checksum) = ('other', 0) WHERE etalon_id = %s",
        [small.first.id],
    )
    in_archive(small, "INSERT INTO {schema}.record_vistory TABLE backup")
    in_archive(small, "UPDATE {schema}.archived_count SET revisions = 2")
    assert verify(small).faults == {"in_both_tiers": 2}

    report = freeze(small)

    assert report.status == "FAILED" and "1 archived revisions are frozen already" in report.message
    assert [row.created_by for row in small.unfrozen_rows()] == ["other"] and len(small.frozen_rows()) == 10
    assert verify(small).faults == {"in_both_tiers": 1}


@pytest.mark.slow
def test_frozen_revisions_follow_changed_columns(small):
    freeze(small)
    small.query_nodes("ALTER TABLE {vistory} ADD COLUMN extra int DEFAULT 7, ALTER major TYPE bigint")
    small.query_nodes("ALTER TABLE {vistory} RENAME created_by TO author")
    small.query_nodes("ALTER TABLE {vistory} ALTER minor TYPE text")
    adopt(small, "created_by=author")
    assert not verify(small).faults

    assert restore(small).totals.moved == 10

    expected = [(row.id, row.created_by, row.major, str(row.minor), 7) for row in small.original["record"]]
    assert [(row.id, row.author, row.major, row.minor, row.extra) for row in small.live_rows()] == expected


@pytest.mark.slow
def test_a_rename_that_is_adopted_late_joins_the_two_columns(small):
    freeze(small)
    small.append(small.first)
    authors = {row.id: row.created_by for row in small.live_rows() + small.archived_rows()}
    small.query_nodes("ALTER TABLE {vistory} RENAME created_by TO author")
    adopt(small)
    archive(small)
    freeze(small)
    assert len(small.cold.files()) == 2

    adopt(small, "created_by=author")

    assert restore(small).totals.moved == 11
    assert {row.id: row.author for row in small.live_rows()} == authors


def test_adopt_refuses_a_type_that_a_frozen_value_does_not_survive(small):
    in_archive(small, "UPDATE {schema}.record_vistory SET (minor, archive_checksum) = (100000, 0)")
    freeze(small)
    small.query_nodes("ALTER TABLE {vistory} ALTER minor TYPE smallint")

    with pytest.raises(Refusal, match="can't be converted"):
        adopt(small)


@pytest.mark.slow
def test_commands_that_meet_no_file_do_not_import_pyarrow():
    code = "import sys, archive_pipeline.cli.app, archive_pipeline.defs.jobs.archiving;"
    code += "sys.exit('pyarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
