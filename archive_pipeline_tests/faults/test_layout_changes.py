"""The live table changes between operations, or during one."""

import pytest
from psycopg.errors import LockNotAvailable

from archive_pipeline.errors import Refusal
from archive_pipeline_tests.faults.scene import LOAD, SHARD_LOCK, Step
from archive_pipeline_tests.support.store import query

CHILD = """
    CREATE TABLE public.child (shard int, id uuid, FOREIGN KEY (shard, id)
        REFERENCES org_unidata_mdm_data.record_vistory_p0 ON DELETE CASCADE);
    INSERT INTO public.child SELECT shard, id FROM {vistory}"""
TRIGGER = """
    CREATE SEQUENCE public.fired;
    CREATE FUNCTION public.fire() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM nextval(''public.fired''); RETURN OLD; END';
    CREATE TRIGGER audit BEFORE DELETE ON {vistory} FOR EACH ROW EXECUTE FUNCTION public.fire()"""
RULE = "CREATE RULE keep AS ON DELETE TO org_unidata_mdm_data.record_vistory_p0 DO INSTEAD NOTHING"
# Each with the words that name it.
UNSAFE = {
    "lost": ("ALTER TABLE {vistory} DROP COLUMN approval", "approval"),
    "narrowed": ("ALTER TABLE {vistory} ALTER COLUMN major TYPE smallint", "major"),
    "key retyped": ("ALTER TABLE {vistory} ALTER COLUMN revision TYPE bigint", "revision"),
    "foreign key": (CHILD, "a foreign key to it, from public.child"),
    "trigger": (TRIGGER, "the delete trigger audit"),
    "rule": (RULE, "the delete rule keep"),
}
SAFE = {
    "gained": ("ALTER TABLE {vistory} ADD COLUMN \"tenant\" text DEFAULT 'один'", "tenant"),
    "widened": ("ALTER TABLE {vistory} ALTER major TYPE bigint, ALTER created_by TYPE text", "major"),
}
EXOTIC = """
    CREATE DOMAIN public.percent AS numeric(5, 2) CHECK (VALUE <= 100);
    CREATE DOMAIN public.share AS public.percent;
    CREATE TYPE public.pair AS (a int, b timestamptz);
    ALTER TABLE {vistory}
        ADD quality public.percent DEFAULT 99.5,
        ADD weight public.share DEFAULT 0.25,
        ADD shifts org_unidata_mdm_data.data_shift[] DEFAULT '{{REVISED,NULL}}',
        ADD tags text[] DEFAULT '{{"a,b",NULL,"я"}}',
        ADD pair public.pair DEFAULT (1, '2020-03-04 05:06:07.000008+03'),
        ADD details jsonb DEFAULT '{{"ключ": [1.10, null]}}',
        ADD ratio float8 DEFAULT 0.1::float8 + 0.2,
        ADD age interval DEFAULT '-1 year 2 days',
        ADD doubled int GENERATED ALWAYS AS (revision * 2) STORED"""

either_mode = pytest.mark.parametrize("truncate", [False, True], ids=["archive", "truncate"])


def count_live(scene):
    return scene.store.value(f"SELECT count(*) FROM {scene.vistory}")


@either_mode
@pytest.mark.slow
def test_an_unsafe_change_between_operations_is_refused(make_scene, truncate):
    for statement, words in UNSAFE.values():
        scene = make_scene()
        scene.configure({"data.truncate": truncate})
        scene.run(keep_single_period=15, keep_multi_period=15)
        scene.store.query_nodes(statement)
        before = count_live(scene)

        with pytest.raises(Refusal, match=words):
            scene.run()

        assert (count_live(scene), len(scene.journal())) == (before, 2)


@pytest.mark.slow
@pytest.mark.parametrize("change", SAFE)
def test_the_archive_follows_a_safe_change_between_operations(scene, change):
    earlier = scene.run(keep_single_period=15, keep_multi_period=15).totals.moved
    scene.store.query_nodes(SAFE[change][0])
    original = scene.store.live_rows() + scene.archived()

    assert 0 < scene.run().totals.moved == scene.due - earlier

    scene.store.assert_conserved({"record": original})


@either_mode
@pytest.mark.parametrize("change", UNSAFE | SAFE)
def test_a_change_between_two_batches_ends_the_operation(scene, change, truncate):
    statement, words = (UNSAFE | SAFE)[change]
    scene.configure({"data.truncate": truncate})
    scene.at(Step("live", "client", SHARD_LOCK), lambda: scene.store.query_nodes(statement))

    report = scene.run()

    assert report.status == "FAILED" and words in report.message and "during the operation" in report.message
    assert count_live(scene) == len(scene.original["record"]) - 50
    assert (report.totals.moved, len(scene.archived())) == (50, 0 if truncate else 50)
    if change == "foreign key":
        assert scene.store.value("SELECT count(*) FROM public.child") == count_live(scene)
    if change == "trigger":
        assert not scene.store.value("SELECT is_called FROM public.fired")


@pytest.mark.parametrize("change", ["lost", "key retyped"])
def test_a_change_before_a_load_is_named(scene, change):
    statement, words = UNSAFE[change]
    report = scene.run(after_start=lambda _: scene.store.query_nodes(statement))
    assert report.status == "FAILED" and f"changed during the operation: {words}" in report.message


@pytest.mark.parametrize("step", [Step("live", "client", LOAD), "delete"], ids=["load", "delete"])
def test_no_change_slips_in_after_the_layout_was_confirmed(scene, step):
    def alter():
        with scene.store.nodes[0].connect(options="-c lock_timeout=1") as connection:
            try:
                connection.execute("ALTER TABLE org_unidata_mdm_data.record_vistory DROP COLUMN approval")
            except LockNotAvailable:
                kept_out.append(True)

    kept_out = []
    scene.at(step, alter, skip=0)
    scene.assert_completed(scene.run())
    assert kept_out


def test_exotic_types_are_archived_and_compared_exactly(scene):
    scene.store.query_nodes(EXOTIC)
    scene.remember()
    scene.at("live commit")

    scene.assert_completed(scene.run())

    table = scene.store.archive_table().as_string()
    types = "concat_ws(' ', pg_typeof(quality), pg_typeof(shifts), pg_typeof(tags), pg_typeof(details))"
    found = query(scene.databases["archive"], f"SELECT DISTINCT {types} FROM {table}")
    assert found == [("numeric text text[] jsonb",)]
