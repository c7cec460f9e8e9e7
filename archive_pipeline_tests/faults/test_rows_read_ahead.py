"""A batch's rows are read during the batch before it. What is archived is still what is deleted."""

from uuid import uuid4

import pytest

from archive_pipeline.fault_points import FaultPoint
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.run import verdicts
from archive_pipeline_tests.support.writes import Revision

EDIT = "UPDATE {vistory} SET created_by = 'edited'"
REPLACE = "ALTER TABLE {vistory} DROP COLUMN created_by, ADD COLUMN created_by %s DEFAULT 'edited'"


@pytest.fixture
def after_the_first_batch(inject, monkeypatch):
    monkeypatch.setattr(verdicts, "LONG_WAIT_SECONDS", 1000)

    def arrange(action):
        actions = [action]
        inject(FaultPoint.BATCH_MOVED, lambda _: actions and actions.pop()())

    return arrange


@pytest.mark.parametrize(
    "statements",
    [[EDIT], [EDIT, "VACUUM FULL {vistory}"], [REPLACE]],
    ids=["an update", "an update and a rewrite", "a new column of the same name"],
)
def test_rows_that_change_are_never_archived_as_they_were(scene, after_the_first_batch, statements):
    store, first_batch = scene.store, []
    [(type,)] = store.query(
        """SELECT format_type(atttypid, atttypmod) FROM pg_attribute
           WHERE attrelid = %s::regclass AND attname = 'created_by'""",
        [scene.vistory],
    )

    def edit():
        first_batch.extend(row.id for row in scene.archived())
        for statement in statements:
            store.query_nodes(statement.replace("%s", f"{type} NOT NULL"))

    after_the_first_batch(edit)

    assert scene.run(revision_block_size=10, full_speed=True).status == "COMPLETED"

    rows = [row for row in scene.archived() + store.live_rows() if row.id not in first_batch]
    assert len(first_batch) == 10 and len(rows) == len(scene.original["record"]) - 10
    assert {row.created_by for row in rows} == {"edited"}


def test_a_rewrite_does_not_make_us_delete_a_twin_of_the_row_that_was_read(make_scene, after_the_first_batch):
    scene = make_scene(etalons=0)
    store = scene.store
    unique = """SELECT indexrelid::regclass::text FROM pg_index
                WHERE indisunique AND NOT indisprimary AND indrelid = %s::regclass"""
    for table in store.platform.tables(Kind.RECORD)["vistory"].as_string(), scene.vistory:
        for (index,) in store.query(unique, [table]):
            store.query(f"DROP INDEX {index}")
    store.query_nodes("CREATE INDEX ON {vistory} (origin_id, revision)")
    twins = [Revision(revision=2, data_b=data, id=uuid4()) for data in (b"one", b"two")]
    store.add_etalon([Revision(revision=1), *twins, Revision(revision=3)])
    scene.remember()
    after_the_first_batch(lambda: store.query(f"VACUUM FULL {scene.vistory}"))

    assert scene.run(revision_block_size=1, full_speed=True).status == "COMPLETED"

    store.assert_conserved(scene.original, allow_both=True)
