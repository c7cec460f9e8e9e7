"""Whatever changes an archived revision's content shows, through any change of the columns."""

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.operations.verify import operation as verifying
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.history import adopt, in_archive, restore, verify
from archive_pipeline_tests.support.writes import Revision

EDITS = [
    "data_b = 'overwritten'",
    "data_b = NULL",
    "data_a = ''",
    "created_by = created_by || ' '",
    "valid_to = 'infinity'",
    "status = 'INACTIVE'",
    "id = gen_random_uuid()",
    "archive_checksum = archive_checksum + (1::bigint << 40)",
]
NEXT_REVISION = """
    INSERT INTO {vistory}
    SELECT next.* FROM {vistory} v,
    jsonb_populate_record(v, jsonb_build_object('id', gen_random_uuid(), 'revision', v.revision + 1)) next"""


def edit(store, change, revision):
    in_archive(store, f"UPDATE {{schema}}.record_vistory SET {change} WHERE revision = {revision}")


@pytest.mark.slow
def test_an_edited_revision_fails_verify_and_is_not_restored(empty_store, monkeypatch):
    store = empty_store
    etalon = store.add_etalon(len(EDITS) + 2)
    store.configure("other")
    archive(store)
    for revision, change in enumerate(EDITS, 1):
        edit(store, change, revision)
    monkeypatch.setattr(verifying, "PAGE_ROWS", 4)

    findings = verify(store)
    assert findings.faults == {"damaged": len(EDITS)}
    assert f"etalon {etalon.id}, origin {etalon.origins[0]}, revision 1" in findings.headline
    for report in (restore(store, dry_run=True), restore(store, repair=True)):
        assert (report.status, report.totals.moved) == ("FAILED", 1)
        assert report.message.startswith(
            f"{len(EDITS)} revisions stay in the archive, because they do not match"
        )
    assert store.live_revisions(etalon) == [len(EDITS) + 1, len(EDITS) + 2]

    edit(store, "archive_checksum = 0", 1)
    assert (verify(store).unchecked, restore(store).totals.moved) == (1, 1)


@pytest.mark.slow
@pytest.mark.full_build
def test_checksums_outlast_new_wider_retyped_and_renamed_columns(empty_store):
    store = empty_store
    etalon = store.add_etalon([Revision(created_by="7", data_b=bytes(range(256)) * 4000)])
    store.configure("other")
    for change, renames in [
        (
            "ADD tags text[] DEFAULT '{{a,NULL}}', ADD more jsonb DEFAULT '[1.0]', ADD x xml DEFAULT '<a/>'",
            None,
        ),
        ("ALTER minor TYPE bigint, ALTER created_by TYPE text", None),
        ("ALTER minor TYPE numeric", None),
        ("ALTER created_by DROP DEFAULT, ALTER created_by TYPE int USING 7, ALTER major TYPE text", []),
        ("RENAME minor TO lesser", ["minor=lesser"]),
        ("DROP operation_id", []),
    ]:
        store.query_shards(NEXT_REVISION)
        assert archive(store).totals.moved == 1
        store.query_nodes(f"ALTER TABLE {{vistory}} {change}")
        if renames is not None:
            adopt(store, *renames)
        findings = verify(store)
        assert (findings.faults, findings.unchecked) == ({}, 0), change

    edit(store, "lesser = 1", 1)
    assert verify(store).faults == {"damaged": 1}
    assert restore(store).totals.moved == 5
    assert store.archived_revisions(etalon) == [1]


@pytest.mark.slow
def test_a_column_that_cannot_be_retyped_can_be_set_aside(empty_store):
    store = empty_store
    store.add_etalon(3)
    store.configure("other")
    archive(store)
    store.query_nodes(
        "ALTER TABLE {vistory} ALTER created_by DROP DEFAULT, ALTER created_by TYPE int USING 7"
    )
    with pytest.raises(Refusal, match="--rename created_by=created_by_old"):
        adopt(store)
    adopt(store, "created_by=created_by_old")
    assert not verify(store).faults
    assert "no longer has: created_by_old" in restore(store).message
