"""A partition that should have rows is never taken for empty, and each refusal has the SQL that ends it."""

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.operations.check import check_installation
from archive_pipeline.operations.history.revisions import read_history
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.factory import built_once
from archive_pipeline_tests.support.growth import rebalance
from archive_pipeline_tests.support.history import hold, in_archive, purge, restore, verify
from archive_pipeline_tests.support.retention import expire

PARENT, PARTITION = "{schema}.record_vistory", "{schema}.record_vistory_p0"
RENAME = f"ALTER TABLE {PARTITION} RENAME TO kept"
DETACH = f"ALTER TABLE {PARENT} DETACH PARTITION {PARTITION}"


@pytest.fixture
@built_once
def store(make_store):
    store = with_cold_tier(make_store(etalons=0, shards=1, classifier_schema=None))
    store.wiped, store.live = store.add_etalon(6), store.add_etalon(6)
    archive(store)
    store.wipe(store.wiped)
    return store


def follow_the_refusal(store, words):
    with pytest.raises(Refusal, match=words) as refusal:
        purge(store, store.wiped)
    in_archive(store, str(refusal.value).partition("run:")[2].rpartition(";")[0])


@pytest.mark.slow
def test_every_command_names_a_renamed_partition(store):
    in_archive(store, RENAME)
    words = "record_vistory_p0 was renamed"

    for command in (purge, restore, expire, freeze, archive, rebalance):
        with pytest.raises(Refusal, match=f"{words} .* 10 archived revisions"):
            command(store)
    with Session(store.properties) as session:
        assert sum(words in problem for problem in check_installation(session).problems) == 1
        history = read_history(session, store.live.id, Parameters())
    assert history.is_partial and words in history.notes[0]
    assert words in verify(store).headline
    assert hold(store, store.wiped).holds[0].origin_ids == list(store.wiped.origins)


@pytest.mark.slow
def test_a_partition_that_is_brought_back_is_purged(store):
    for harm, words in [
        (f"{RENAME}; ALTER TABLE {{schema}}.kept SET SCHEMA public", "was renamed"),
        (f"ALTER TABLE {PARENT} RENAME TO kept", "was renamed"),
        (DETACH, "is detached"),
        (f"{DETACH}; DROP TABLE {PARENT}", "is detached"),
    ]:
        in_archive(store, harm)
        follow_the_refusal(store, words)

    assert purge(store, store.wiped).wiped.revisions == 5
    assert restore(store).totals.moved == 5 and not verify(store).faults


@pytest.mark.slow
@pytest.mark.parametrize("harm", [f"DROP TABLE {PARTITION}", f"DROP TABLE {PARENT}", f"TRUNCATE {PARTITION}"])
def test_a_partition_that_is_lost_for_good_can_be_given_up(store, harm):
    in_archive(store, harm)
    with pytest.raises(Refusal, match="10 archived revisions"):
        archive(store)

    follow_the_refusal(store, "lost for good")

    assert in_archive(store, "SELECT external_id FROM {schema}.archived_origin") == []
    store.append(store.live)
    assert archive(store).totals.moved == 1 and not verify(store).faults


def test_a_dropped_partition_that_had_no_revisions_stops_only_a_run(store):
    in_archive(store, "DROP TABLE {schema}.relation_vistory_p0")

    assert purge(store, store.wiped).status == "COMPLETED"
    with pytest.raises(Refusal, match="CREATE TABLE"):
        archive(store)
