"""Holds, restore and purge by external id in Dagster."""

import pytest

from archive_pipeline_tests.defs.runs import execute, failure_of, materialize_range, offered, output_of, tick
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.external_ids import give_key, wipe


@pytest.mark.slow
def test_hold_restore_and_purge(located, instance):
    kept, erased = (give_key(located, located.add_etalon(3), id) for id in ("007", "Иванов, 7"))
    archive(located)
    wipe(located, erased)

    def shown(job, **config):
        result = execute(job, instance, config)
        assert result.success, failure_of(instance, result.run_id)
        return output_of(instance, result.run_id)

    for job, config, words in [
        ("hold_add", {}, "set etalons or external_id"),
        ("hold_add", {"external_id": 7}, "in quotes"),
        ("hold_list", {"etalons": []}, "it is empty"),
        ("purge_archive", {"external_id": None}, "it is empty"),
        ("purge_archive", {"external_id": "007"}, "Only a wiped one"),
    ]:
        assert words in failure_of(instance, execute(job, instance, config).run_id)

    assert shown("hold_add", external_id="007", reason="case 17")["result"].value == "On hold: 1 etalon."
    (row,) = shown("hold_list")["On hold"].records
    assert (row.data["etalon"], row.data["reason"]) == (str(kept.id), "case 17")
    shown("restore_revisions", external_id="007")
    assert (located.live_revisions(kept), journal(located)[-1]["moved"]) == ([1, 2, 3], 2)
    shown("hold_remove", etalons=[str(kept.id)])
    assert shown("hold_list", external_id="007")["result"].value == "No holds."

    named = {"external_id": "Иванов, 7", "source_system": "crm", "registry": "person"}
    confirm = offered(instance, execute("purge_archive", instance, named).run_id)
    assert shown("purge_archive", **named, **confirm)["totals"].value["erased"] == 2
    assert journal(located)[-1]["parameters"]["etalons"] == [str(erased.id)]
    assert "Иванов" not in str(journal(located))
    assert not any("external_id" in row["parameters"] for row in journal(located))


@pytest.mark.shards(4)
@pytest.mark.slow
def test_a_backfill_is_restored_by_its_id(located, instance):
    archive(located, shards="1")
    tick("archive_partitions", instance)
    before = located.archived_rows()
    configs, tags = {"record_archive": {"keep_single_period": 1}}, {"dagster/backfill": "abcdefgh"}
    materialize_range(instance, "person|0", "person|0", ["record_archive"], configs, tags)
    assert len(located.archived_rows()) > len(before)
    assert execute("restore_revisions", instance, {"backfill": "abcdefgh"}).success
    assert located.archived_rows() == before
