"""restore, history, verify, hold, purge and adopt, as operators run them."""

from uuid import uuid4

import pytest
from typer.testing import CliRunner

from archive_pipeline.cli.app import app
from archive_pipeline.errors import Refusal
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.history import hold, in_archive, purge, restore, verify
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.writes import Revision

pytestmark = pytest.mark.no_classifiers


@pytest.mark.slow
def test_looking_holding_and_restoring(empty_store):
    store = empty_store
    etalon = store.add_etalon([Revision(created_by="[red]x\x1b[2J"), Revision(), Revision()])
    other = store.add_etalon(3)
    original = store.snapshot()
    store.configure("other")
    archive(store, operation_id="night")

    shown = store.cli("history", f" {str(etalon.id).upper()} ", "--export", "out", expect=0).stdout
    assert "1 live and 2 archived" in shown and "operation night" in shown and "highest revision" in shown
    assert "[red]x" in shown and "\x1b" not in shown
    assert len(list((store.directory / "out").iterdir())) == 3
    assert "Verified 4 archived revisions" in store.cli("verify", expect=0).stdout

    arguments = ("--etalon", etalon.id, "--operation-id", "night", "--hold", "--reason", "аудит", "--json")
    report = store.cli("restore", *arguments, expect=0).json
    assert (report["status"], report["totals"]["moved"]) == ("COMPLETED", 2)
    expected = {"kind": "record", "scope": "person", "shard": 0, "etalons": 1, "revisions": 2, "moved": 2}
    assert expected.items() <= report["partitions"][0].items()
    assert (journal(store)[-1]["reason"], "@" in journal(store)[-1]["launched_by"]) == ("аудит", True)

    assert "court" in store.cli("hold", "add", other.id, "--reason", "court", expect=0).stdout
    store.cli("hold", "remove", other.id, expect=0)
    [held] = store.cli("hold", "list", "--json", expect=0).json["holds"]
    assert (held["etalon_id"], held["reason"]) == (str(etalon.id), "аудит")
    revisions = store.cli("history", etalon.id, "--keep-single-period", "1", "--json").json["revisions"]
    assert [(each["place"], each["verdict"]) for each in revisions] == [("live", "HELD")] * 2 + [
        ("live", "HIGHEST")
    ]
    store.cli("restore", "--all", expect=0)
    assert store.snapshot() == original


@pytest.mark.slow
def test_purging_adopting_and_a_fault(empty_store):
    store = empty_store
    wiped, _ = store.add_etalon(3), store.add_etalon(9)
    store.configure("other")
    archive(store)
    store.wipe(wiped)
    listed = store.cli("purge", expect=0).stdout
    assert str(wiped.id) in listed and "--yes" in listed
    receipt = store.cli("purge", "--yes", "--reason", "request 17", "--json", expect=0).json
    assert receipt["totals"]["erased"] == 2 and "request 17" in receipt["message"]

    store.query_nodes("ALTER TABLE {vistory} DROP minor")
    assert "minor has vanished" in store.cli("adopt", expect=0).stdout
    assert store.cli("adopt", "--yes", "--json", expect=0).json["accepted"]

    in_archive(store, "DELETE FROM {schema}.record_vistory WHERE revision = 1")
    assert store.cli("verify", "--json", expect=1).json["totals"]["missing"] == 1


@pytest.mark.slow
@pytest.mark.shards(4)
def test_bad_input_and_a_missing_archive_are_refused(empty_store, monkeypatch):
    store = empty_store
    store.add_etalon(3)
    # In the test's process, whose own signal handlers must stay.
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def refusal(*arguments):
        result = CliRunner().invoke(app, [*map(str, arguments), "--properties", str(store.properties)])
        assert result.exit_code == 2, result.output
        return result.output

    for place, message in [("truncate", "cannot be restored"), ("other", "no archive yet")]:
        store.configure(place)
        for arguments in (["restore", "--all"], ["verify"], ["purge", "--yes"]):
            assert message in refusal(*arguments)
    archive(store)
    for arguments, message in [
        (["restore"], "Say what to restore"),
        (["restore", "--all", "--shards", "1"], "accepts no other selector"),
        (["restore", "--all", "--registries", ""], "empty"),
        (["restore", "--all", "--operation-id", ""], "operation_id"),
        (["restore", "--operation-id", "a", "--operation-id", "b"], "no operation 'b'"),
        (["restore", "--all", "--external-id", "A"], "accepts no other selector"),
        (["restore", "--registry", "person"], "use registries"),
        (["restore", "--external-id", "A", "--shards", "0"], "No record has"),
        (["purge", "--external-id", "", "--yes"], "it is empty"),
        (["purge", "--external-id", "A", "--yes"], "No record has"),
        (["purge", "--registry", "person", "--yes"], "no external id is given"),
        (["hold", "add", uuid4(), "--external-id", "A"], "not both"),
        (["hold", "list", "--source-system", "crm"], "no external id is given"),
        (["hold", "remove"], "ETALON_ID"),
        (["restore", "--etalon", ""], "not an etalon id"),
        (["purge", "--etalon", "", "--yes"], "not an etalon id"),
        (["verify", "--shards", "9"], "no shard 9"),
        (["history", "'; DROP TABLE x"], "not an etalon id"),
        (["history", uuid4()], "Neither the store nor the archive"),
        (["history", uuid4(), "--keep-days", "-1"], "keep_days"),
        (["hold", "add"], "ETALON_ID"),
    ]:
        assert message in refusal(*arguments)
    assert len(journal(store)) == 1


@pytest.mark.slow
def test_the_documented_grants_are_enough_and_a_missing_one_is_named(make_store):
    store = make_store(etalons=0, classifier_schema=None)
    etalon, wiped = store.add_etalon(4), store.add_etalon(2)
    store.configure("live")
    archive(store)
    store.wipe(wiped)
    user = store.create_user(
        f"GRANT USAGE ON SCHEMA org_unidata_mdm_data, {ARCHIVE_DATA_SCHEMA} TO {{user}}",
        f"GRANT SELECT ON ALL TABLES IN SCHEMA org_unidata_mdm_data, {ARCHIVE_DATA_SCHEMA} TO {{user}}",
    )
    store.configure("live", user=user)
    assert not verify(store).faults
    assert (restore(store, dry_run=True).totals.moved, purge(store, erase=False).wiped.revisions) == (3, 1)
    with pytest.raises(Refusal, match="GRANT INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA org_unidata"):
        restore(store)
    with pytest.raises(Refusal, match="GRANT USAGE, CREATE ON SCHEMA archive_pipeline"):
        hold(store, etalon)

    name = user["user"]
    store.query(f"GRANT INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {ARCHIVE_DATA_SCHEMA} TO {name}")
    with pytest.raises(Refusal, match="ALTER SCHEMA archive_pipeline OWNER TO"):
        purge(store)
    store.query(f"ALTER SCHEMA archive_pipeline OWNER TO {name}")
    assert purge(store).wiped.revisions == 1
    store.query_shards(f"GRANT INSERT, UPDATE (revision), DELETE ON {{vistory}} TO {name}")
    store.query_shards(f"GRANT INSERT, UPDATE (revision), DELETE ON {{vistory}} TO {name}", kind="relation")
    assert restore(store, etalon, hold=True).totals.moved == 3
