"""What is overdue follows from what the passes really went over."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from archive_pipeline.migrations import FORMAT_VERSION
from archive_pipeline.operations.run.plan import start_operation
from archive_pipeline.operations.run.runner import PassRunner
from archive_pipeline.operations.status import grown_shards, read_freshness
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline_tests.support.engine import LAUNCH, archive
from archive_pipeline_tests.support.properties import ARCHIVE_DATA_SCHEMA
from archive_pipeline_tests.support.released import released_cli
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.waiting import wait_until

EXECUTIONS, PASSES = (f"{ARCHIVE_DATA_SCHEMA}.batch_{each}_execution" for each in ("job", "pass"))
RECORDS = {"archive_relations": False, "archive_classifications": False}
BOTH = (0, 1)


@pytest.fixture
def store(make_store):
    """Both shards have person and org, relations that leave person, and okved. Shard 0 also has a lookup."""
    store = make_store(etalons=0, shards=2)
    for shard in BOTH:
        person = store.add_etalon(3, name="person", shard=shard)
        store.add_etalon(3, name="org", shard=shard)
        store.add_etalon(3, kind="relation", leaves=person, shard=shard)
        store.add_etalon(3, kind="classifier", shard=shard)
    store.add_etalon(3, name="lookup", shard=0)
    store.configure("other")
    return store


def freshness(store, **selection):
    with Session(store.properties) as session:
        return read_freshness(session, Parameters.parse(selection))


def overdue(store, **selection):
    """{(kind, scopes, periods, shards)} after an hour."""
    found = freshness(store, **selection).overdue(1)
    return {(each.kind, each.scopes, each.periods, each.shards) for each in found}


def in_journal(store, statement):
    return query(store.archive_nodes[0], statement)


def let_a_day_pass(store):
    for table in (EXECUTIONS, PASSES):
        in_journal(store, f"UPDATE {table} SET end_time = end_time - interval '1 day'")


@pytest.mark.slow
def test_a_run_on_one_lookup_covers_only_that_lookup(store):
    archive(store)
    let_a_day_pass(store)

    archive(store, registries="lookup")

    assert overdue(store) == {
        ("record", ("org", "person"), None, BOTH),
        ("relation", ("person",), None, BOTH),
    }
    assert max(freshness(store).last_passes.values()) < datetime.now(UTC) - timedelta(days=1)
    assert overdue(store, registries="lookup") == set()
    assert overdue(store, registries="lookup,org") == {("record", ("org",), None, BOTH)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "left", "second"),
    [
        ({"archive_relations": False}, {("relation", None, None, BOTH)}, {"archive_records": False}),
        (
            {"shards": 0},
            {(kind, None, None, (1,)) for kind in ("record", "relation", "classifier")},
            {"shards": 1},
        ),
        ({"registries": "person,org"}, {("record", ("lookup",), None, (0,))}, {"registries": "lookup"}),
        (
            {"skip_multi_period": True},
            {(kind, None, "multi_period", BOTH) for kind in ("record", "relation", "classifier")},
            {"skip_single_period": True},
        ),
    ],
    ids=["kinds", "shards", "registries", "periods"],
)
def test_partial_operations_add_up(store, first, left, second):
    archive(store, **first)
    assert (overdue(store), overdue(store, **first)) == (left, set())
    assert None in freshness(store).last_passes.values()
    archive(store, **second)
    assert overdue(store) == set()
    assert None not in freshness(store).last_passes.values()


def test_classifiers_and_relations_of_no_known_registry_are_named(store):
    store.add_etalon(3, kind="classifier", name="okpd2", shard=1)
    store.add_etalon(3, kind="relation", name="dangling", shard=0)
    archive(store, classifiers="okved", registries="person,org,lookup")
    assert overdue(store) == {
        ("classifier", ("okpd2",), None, (1,)),
        ("relation", ("unresolved:dangling",), None, (0,)),
    }


def test_a_backfill_covers_its_exact_partitions(store):
    def backfill(*partitions):
        with Session(store.properties) as session:
            plan = start_operation(
                session, Parameters.parse(RECORDS | {"shards": BOTH}), LAUNCH, partitions=partitions
            )
            PassRunner(session).finish(
                plan, [PassRunner(session).run(work, Observer()) for work in plan.passes]
            )

    backfill(("person", 0), ("lookup", 0), ("org", 1))
    assert overdue(store, **RECORDS) == {
        ("record", ("org",), None, (0,)),
        ("record", ("person",), None, (1,)),
    }
    backfill(("org", 0), ("person", 1))
    assert overdue(store, **RECORDS) == set()


def test_an_empty_shard_and_an_absent_classifier_module_need_no_work(make_store):
    store = make_store(etalons=0, shards=2, classifier_schema=None)
    store.add_etalon(3, shard=0)
    store.configure("other")
    archive(store, registries="person")
    assert overdue(store) == set()


def test_the_journal_alone_tells_what_is_left_while_the_store_is_down(store):
    archive(store, registries="person,org")
    store.configure("other", live=[replace(store.nodes[0], password="wrong")])
    assert overdue(store) == {("record", ("lookup",), None, (0,))}
    assert "authentication failed" in freshness(store).store_problem


@pytest.mark.slow
def test_growth_is_counted_from_the_pass_that_covered_the_selection(store):
    def grown(**selection):
        with Session(store.properties) as session:
            return set(grown_shards(session, Parameters.parse(selection), 30, {}))

    archive(store)
    store.add_etalon(40, name="org", shard=1)
    counter = "SELECT pg_stat_get_tuples_inserted('org_unidata_mdm_data.record_vistory_p1'::regclass)"
    wait_until(lambda: store.value(counter) == 46)

    archive(store, registries="person")
    archive(store, skip_single_period=True)
    assert (grown(), grown(registries="org"), grown(registries="person")) == ({"1"}, {"1"}, set())
    archive(store, registries="org", skip_multi_period=True)
    assert grown() == set()


def version_of(store):
    return in_journal(store, f"SELECT format_version FROM {ARCHIVE_DATA_SCHEMA}.archive_marker")[0][0]


@pytest.mark.slow
def test_passes_of_version_1_are_judged_by_their_parameters(store):
    released_cli(store, "run", "--registries", "lookup")
    left = {("record", ("org", "person"), None, BOTH), ("relation", ("person",), None, BOTH)}
    assert (overdue(store), overdue(store, registries="lookup")) == (left, set())

    released_cli(store, "run", "--registries", "org,person", "--skip-multi-period")
    left = {(kind, scopes, "multi_period", shards) for kind, scopes, _, shards in left}
    assert overdue(store) == left
    with Session(store.properties) as session:
        assert (
            set(grown_shards(session, Parameters.parse(RECORDS | {"registries": "lookup"}), 1, {})) == set()
        )
        assert set(grown_shards(session, Parameters.parse(RECORDS), 1, {})) == {"0", "1"}
    assert store.cli("status", "--max-age-hours", 1, "--json", expect=1).json["overdue_shards"] == [0, 1]
    assert version_of(store) == 1

    archive(store, registries="org", skip_single_period=True)
    assert version_of(store) == FORMAT_VERSION
    assert overdue(store) == {(kind, ("person",), "multi_period", BOTH) for kind in ("record", "relation")}


@pytest.mark.slow
def test_a_backfill_and_a_resumed_pass_of_version_1_prove_no_more_than_they_did(store):
    for _ in range(2):
        released_cli(
            store, "run", "--no-archive-relations", "--no-archive-classifications", "--shards", "0,1"
        )
    assert overdue(store, **RECORDS) == set()

    in_journal(
        store,
        f"""UPDATE {EXECUTIONS} SET end_time = now() - interval '1 day' WHERE job_execution_id = 1;
            UPDATE {PASSES} SET end_time = NULL, done_lsn = done_lsn - 1
            WHERE job_execution_id = 1 AND shard = 1""",
    )
    assert overdue(store, **RECORDS) == {("record", None, None, (1,))}

    in_journal(store, f"DELETE FROM {EXECUTIONS} WHERE job_execution_id = 1")
    in_journal(store, f"UPDATE {EXECUTIONS} SET launched_by = 'backfill abc'")
    assert overdue(store, **RECORDS) == {
        ("record", ("lookup", "org", "person"), None, (0,)),
        ("record", ("org", "person"), None, (1,)),
    }

    store.configure("other", live=[replace(store.nodes[0], password="wrong")])
    assert overdue(store, **RECORDS) == {("record", ("unknown scopes",), None, BOTH)}
