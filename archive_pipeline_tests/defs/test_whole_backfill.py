"""A backfill of several runs is accepted or refused as a whole, and says only what it knows."""

from datetime import UTC, datetime, timedelta

import pytest

from archive_pipeline.errors import NOTHING_CHANGED, refuse_any
from archive_pipeline.fault_points import FaultPoint
from archive_pipeline_tests.defs.runs import (
    add_backfill,
    error_of_backfill,
    failure_of,
    gist_of,
    materialize_range,
    tick,
)
from archive_pipeline_tests.support.engine import archive

pytestmark = pytest.mark.slow

RECORDS, RELATIONS, CLASSIFICATIONS = "record_archive", "relation_archive", "classification_archive"
PERSON, ORG = "person|0", "org|0"
KEEP_5 = {"keep_single_period": 5, "vacuum": False}


@pytest.fixture
def store(make_store):
    """The default rule would move revisions of each kind."""
    return make_store(etalons=6, revisions=30)


@pytest.fixture
def okved(located, instance):
    """A partition key of the classifications."""
    tick("archive_partitions", instance)
    return f"{located.etalons('classifier')[0].name}|0"


def test_an_unfinished_backfill_refuses_all_of_a_later_one_and_a_finished_one_nothing(
    located, instance, okved
):
    everything = {RECORDS: [PERSON, ORG], RELATIONS: [PERSON], CLASSIFICATIONS: [okved]}
    configs = {RECORDS: KEEP_5, RELATIONS: {}}
    first = add_backfill(instance, "first", {RECORDS: [PERSON], RELATIONS: [PERSON]}, configs)
    first(PERSON, RECORDS)
    located.configure(user={"password": "wrong"})
    refused_late = failure_of(instance, first(PERSON, RELATIONS))
    assert "This step changed nothing" in refused_late
    assert NOTHING_CHANGED not in refused_late
    located.configure()
    assert error_of_backfill(instance, "first").startswith(f"In 1 of the backfill's 2 runs: {refused_late}")

    # The records are done, but whoever goes on with an empty config would lose their rule.
    before = located.snapshot()
    too_early = add_backfill(instance, "too_early", everything, {})
    refusal = failure_of(instance, too_early(okved, CLASSIFICATIONS))
    assert "The backfill first did not finish, and it had `keep_single_period: 5` for person|0." in refusal
    assert refusal.endswith(NOTHING_CHANGED)

    # "Re-execute from failure" launches what is not green, and leaves the first backfill failed.
    rest = add_backfill(instance, "rest", {RELATIONS: [PERSON]}, configs)(PERSON, RELATIONS)
    assert gist_of(instance, rest)[1] == "completed"
    assert located.snapshot()["classifier"] == before["classifier"]

    # The refusal said that nothing was changed, so it holds for the other runs though its cause is gone.
    before = located.snapshot()
    assert failure_of(instance, too_early(ORG, RECORDS)) == refusal
    assert located.snapshot() == before

    assert (
        gist_of(instance, add_backfill(instance, "after", everything, {})(okved, CLASSIFICATIONS))[1]
        == "completed"
    )
    assert located.archived_rows("classifier")


@pytest.mark.parametrize(
    ("records", "configs", "cause"),
    [
        ("persno|0", {}, "record_archive: The store has no registry 'persno'"),
        (PERSON, {RECORDS: {"keep_days": -1}, CLASSIFICATIONS: {}}, "record_archive: keep_days"),
        (PERSON, {CLASSIFICATIONS: KEEP_5}, "none under record_archive"),
    ],
)
def test_a_mistake_in_one_asset_refuses_the_run_of_another(located, instance, okved, records, configs, cause):
    instance.add_dynamic_partitions("archive_pipeline_registries", ["persno"])
    run = add_backfill(instance, "some", {RECORDS: [records], CLASSIFICATIONS: [okved]}, configs)
    assert cause in failure_of(instance, run(okved, CLASSIFICATIONS))
    assert not located.archived_rows()


def test_a_refused_backfill_keeps_its_rule_releases_no_other_and_holds_for_a_re_execution(
    located, instance, okved
):
    instance.add_dynamic_partitions("archive_pipeline_registries", ["persno"])
    no_window = add_backfill(
        instance, "first", {RECORDS: [PERSON]}, {RECORDS: KEEP_5 | {"window": "at night"}}
    )
    assert "is not a window" in failure_of(instance, no_window(PERSON, RECORDS))
    typo = add_backfill(
        instance, "typo", {RECORDS: [PERSON, "persno|0"]}, {RECORDS: {"keep_single_period": 10}}
    )
    assert "no registry 'persno'" in failure_of(instance, typo(PERSON, RECORDS))

    defaults = add_backfill(instance, "defaults", {RECORDS: [PERSON], CLASSIFICATIONS: [okved]}, {})
    refused = defaults(okved, CLASSIFICATIONS)
    assert "The backfill first did not finish" in failure_of(instance, refused)
    again = materialize_range(
        instance, okved, okved, [CLASSIFICATIONS], {}, {"dagster/backfill": "defaults"}, parent=refused
    )
    assert failure_of(instance, again) == failure_of(instance, refused)
    assert not located.archived_rows()


def test_refused_backfills_block_neither_the_advised_re_execution_nor_a_later_one(located, instance, okved):
    def launch(backfill_id, config, keys=(PERSON,)):
        return add_backfill(instance, backfill_id, {RECORDS: keys}, {RECORDS: config})(PERSON, RECORDS)

    located.configure(extra={"data.truncate": "flase"})
    assert "flase" in failure_of(instance, launch("first", KEEP_5 | {"keep_days": 0}, [PERSON, ORG]))
    located.configure()
    other_rule = launch("second", {"keep_multi_period": 20})
    assert "The backfill first did not finish" in failure_of(instance, other_rule)

    tags = {"dagster/root_backfill_id": "first"}
    repeated = materialize_range(instance, PERSON, PERSON, [RECORDS], {RECORDS: KEEP_5}, tags)
    assert gist_of(instance, repeated)[1] == "completed"
    assert gist_of(instance, launch("defaults", {"vacuum": False}))[1] == "completed"


def test_a_pass_never_says_that_nothing_was_changed(located, instance, okved, inject):
    """A Celery worker makes checks of its own, when other passes may have moved rows."""
    inject(FaultPoint.PASS_BEGINS, lambda *_: refuse_any(["The store has 8 shards."]))
    run_id = add_backfill(instance, "some", {RECORDS: [PERSON]}, {})(PERSON, RECORDS)
    assert failure_of(instance, run_id) == "The store has 8 shards."


def test_a_table_that_one_asset_cannot_use_refuses_the_run_of_another(located, instance, okved):
    archive(located, keep_single_period=99, keep_multi_period=99, vacuum=False)
    located.query_nodes("ALTER TABLE {vistory} DROP COLUMN created_by", kind="relation")
    run = add_backfill(instance, "some", {RELATIONS: [PERSON], CLASSIFICATIONS: [okved]}, {})
    refusal = failure_of(instance, run(okved, CLASSIFICATIONS))
    assert refusal.startswith(f"{RELATIONS}: ")
    assert "created_by" in refusal
    assert refusal.endswith(NOTHING_CHANGED)
    assert not located.archived_rows()


def test_a_backfill_outside_its_window_says_so(located, instance, okved):
    opens = datetime.now(UTC) + timedelta(hours=2)
    window = f"{opens:%H}:00-{opens:%H}:30 UTC"
    add_backfill(instance, "early", {RECORDS: [PERSON]}, {RECORDS: {"window": window}})(PERSON, RECORDS)
    assert error_of_backfill(instance, "early").startswith(f"{RECORDS}: It is outside the window {window}")
