"""A restore undoes an archive operation, byte for byte, and takes exactly what was selected."""

from dataclasses import replace
from uuid import uuid4

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.kinds import Kind
from archive_pipeline.operations.restore import order
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.history import copy_back, counted, in_archive, restore
from archive_pipeline_tests.support.writes import Revision


@pytest.mark.shards(4)
@pytest.mark.parametrize(
    ("layout", "place", "nodes"),
    [(2020, "live", 1), (2021, "other", 1), (2021, "sharded", 2)],
)
def test_archive_then_restore_gives_the_original(make_store, layout, place, nodes):
    store = make_store(layout=layout, nodes=nodes)
    original = store.snapshot()
    store.configure(place)
    archived = archive(store)

    report = restore(store)

    assert report.status == "COMPLETED", report.message
    assert store.snapshot() == original
    assert store.archived_rows() == []
    assert counted(store) == 0
    assert {key: tally.moved for key, tally in report.partitions.items()} == {
        key: tally.moved for key, tally in archived.partitions.items() if tally.moved
    }
    row = journal(store)[-1]
    assert (row["mode"], row["status"], row["moved"]) == ("restore", "COMPLETED", archived.totals.moved)


@pytest.mark.no_classifiers
def test_an_origin_may_span_pages_and_batches(empty_store, monkeypatch):
    store = empty_store
    store.add_etalon(12)
    store.add_etalon(4)
    original = store.snapshot()
    store.configure("other")
    archive(store)
    monkeypatch.setattr(order, "PAGE_ROWS", 5)
    totals = restore(store, revision_block_size=2).totals
    assert (totals.etalons, totals.revisions, totals.moved) == (2, 14, 14)
    assert store.snapshot() == original


@pytest.mark.shards(4)
@pytest.mark.slow
def test_selectors_narrow_one_another(empty_store):
    store = empty_store
    person, far_person = store.add_etalon(3), store.add_etalon(3, shard=1)
    org = store.add_etalon(3, name="org")
    relation = store.add_etalon(3, kind=Kind.RELATION, shard=2, leaves=person)
    classification = store.add_etalon(3, kind=Kind.CLASSIFIER)
    store.configure("other")
    archive(store, operation_id="first")
    late = store.add_etalon(3)
    archive(store, operation_id="second")

    def would_move(*etalons, **selectors):
        report = restore(store, *etalons, dry_run=True, **selectors)
        return {(*key, tally.moved) for key, tally in report.partitions.items()}

    before = store.archived_rows(), journal(store)
    assert would_move(registries="org") == {("record", "org", 0, 2)}
    assert would_move(registries="person", shards="1-2") == {
        ("record", "person", 1, 2),
        ("relation", "person", 2, 2),
    }
    assert would_move(classifiers="okved") == {("classifier", "okved", 0, 2)}
    assert len(would_move(classifiers="okved", registries="org")) == 2
    assert would_move(relation, classification) == {
        ("relation", "person", 2, 2),
        ("classifier", "okved", 0, 2),
    }
    assert would_move(person, org, registries="org") == {("record", "org", 0, 2)}
    assert would_move(far_person, shards="0") == set()
    assert (store.archived_rows(), journal(store)) == before

    assert restore(store, operation_id="second").totals.moved == 2
    assert (store.live_revisions(late), store.live_revisions(person)) == ([1, 2, 3], [3])

    for etalons, selectors, message in [
        ((), {"operation_id": "frist"}, "Did you mean first"),
        ((), {"registries": "persn"}, "Did you mean person"),
        ((), {"classifiers": "okvd"}, "Did you mean okved"),
        ((), {"shards": "4"}, "no shard 4"),
        ((person, replace(person, id=uuid4())), {}, "Neither the store nor the archive"),
    ]:
        with pytest.raises(Refusal, match=message):
            restore(store, *etalons, **selectors)
    assert store.live_revisions(person) == [3]


@pytest.mark.no_classifiers
def test_the_same_row_is_dropped_and_another_is_kept_and_named(empty_store):
    store = empty_store
    etalon = store.add_etalon(7)
    store.configure("other")
    archive(store)
    for revision in (1, 2, 3):
        copy_back(store, etalon, revision)
    store.query_shards("UPDATE {vistory} SET data_b = 'edited' WHERE revision = 2")
    store.query_shards("UPDATE {vistory} SET id = gen_random_uuid() WHERE revision = 3")
    [taken] = [row.id for row in store.archived_rows() if row.revision == 4]
    store.query_shards("UPDATE {vistory} SET id = %s WHERE revision = 7", [taken])

    report = restore(store)

    assert (report.status, report.totals.moved, report.totals.conflicts) == ("FAILED", 3, 3)
    assert all(f"origin {etalon.origins[0]}, revision {n}," in report.message for n in (2, 3, 4))
    assert store.archived_revisions(etalon) == [2, 3, 4]
    assert store.live_revisions(etalon) == [1, 2, 3, 5, 6, 7]
    assert store.live_rows()[1].data_b == b"edited"
    assert (counted(store), journal(store)[-1]["status"]) == (3, "FAILED")


@pytest.mark.no_classifiers
def test_later_columns_get_their_default_and_odd_types_come_back(empty_store):
    store = empty_store
    etalon = store.add_etalon(3)
    store.configure("other")
    archive(store)
    store.query(
        "CREATE DOMAIN public.grade AS int CHECK (VALUE > 0); CREATE TYPE public.pair AS (a int, b text)"
    )
    store.query_nodes(
        """ALTER TABLE {vistory} ADD grade public.grade NOT NULL DEFAULT 7, ADD pair public.pair,
           ADD shifts org_unidata_mdm_data.data_shift[],
           ADD doubled int GENERATED ALWAYS AS (revision * 2) STORED"""
    )
    store.query_nodes("""UPDATE {vistory} SET grade = 1, pair = (1, E'a\\t"b'), shifts = '{{PRISTINE}}'""")
    store.append(etalon)
    archive(store)
    store.query_nodes("ALTER TABLE {vistory} ADD newest text NOT NULL DEFAULT 'new'")

    assert restore(store).totals.moved == 3

    assert [(r.grade, r.pair, r.shifts, r.doubled, r.newest) for r in store.live_rows()[:3]] == [
        ("7", None, None, 2, "new"),
        ("7", None, None, 4, "new"),
        ("1", '(1,"a\t""b")', "{PRISTINE}", 6, "new"),
    ]


@pytest.mark.no_classifiers
def test_a_stopped_operation_starts_over_after_a_restore(empty_store):
    store = empty_store
    store.add_etalon(3)
    store.configure("other")
    archive(store)
    in_archive(store, "UPDATE {schema}.batch_job_execution SET resume_key = 'stopped halfway'")
    restore(store)
    assert [row["resume_key"] for row in journal(store)] == [None, None]


@pytest.mark.shards(4)
@pytest.mark.no_classifiers
def test_with_hold_the_revisions_stay_live(empty_store):
    store = empty_store
    one, other, unheld = (store.add_etalon(3, shard=shard) for shard in range(3))
    store.configure("other")
    archive(store)
    restore(store, one, hold=True)
    restore(store, shards="1", hold=True)
    restore(store, unheld)
    archive(store)
    assert [store.live_revisions(etalon) for etalon in (one, other, unheld)] == [[1, 2, 3], [1, 2, 3], [3]]


@pytest.mark.no_classifiers
def test_a_trigger_that_alters_revisions_fails_the_restore_with_nothing_lost(empty_store):
    store = empty_store
    etalon = store.add_etalon(3)
    original = store.snapshot()
    store.configure("other")
    archive(store)
    stamp = "CREATE OR REPLACE FUNCTION public.stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {} END'"
    store.query(stamp.format("NEW.create_date = now(); RETURN NEW;"))
    store.query_nodes(
        "CREATE TRIGGER t BEFORE INSERT ON {vistory} FOR EACH ROW EXECUTE FUNCTION public.stamp()"
    )
    report = restore(store)
    assert (report.status, "A trigger on" in report.message) == ("FAILED", True)
    assert store.archived_revisions(etalon) == [1, 2]

    store.query(stamp.format("RETURN NEW;"))
    restore(store)
    assert store.snapshot() == original


def test_it_reports_the_bytes_that_archiving_reported(store):
    store.configure("other")
    archived = archive(store).totals
    assert restore(store).totals.bytes == archived.bytes > 0


@pytest.mark.no_classifiers
def test_each_batch_of_a_page_looks_for_needed_revisions(make_store):
    store = make_store(shards=1, etalons=0)
    etalon = store.add_etalon(4)
    store.configure("other")
    archive(store)
    # The trigger stands for someone who deletes the covering revision between two batches.
    store.query_shards(
        """CREATE FUNCTION public.uncover() RETURNS trigger LANGUAGE plpgsql
           AS $$ BEGIN DELETE FROM {vistory} WHERE revision = 4; RETURN NULL; END $$;
           CREATE TRIGGER t AFTER INSERT ON {vistory} FOR EACH ROW EXECUTE FUNCTION public.uncover()"""
    )
    report = restore(store, revision_block_size=1)
    assert (report.status, store.archived_revisions(etalon)) == ("FAILED", [2, 3])


@pytest.mark.no_classifiers
def test_a_revision_is_restored_however_many_higher_ones_it_takes_to_cover_it(make_store):
    store = make_store(shards=1, etalons=0)
    years = [Revision(f"{year}-01-01", f"{year}-12-31 23:59:59.999") for year in range(1740, 2000)]
    store.add_etalon([Revision("1740-01-01", "1999-12-31"), Revision("1990-01-01", "1999-12-31"), *years])
    store.configure("other")
    assert archive(store).totals.moved == restore(store).totals.moved == 2
