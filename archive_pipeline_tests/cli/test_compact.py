from datetime import UTC, datetime, timedelta

import pytest

from archive_pipeline_tests.support.engine import archive, journal


@pytest.mark.slow
def test_a_dry_run_shows_the_plan_and_a_run_reports_what_it_measured(make_store):
    store = make_store(shards=2, etalons=60, payload_bytes=1000, kinds=("record",))
    store.configure("other")
    archive(store)

    planned = store.cli("compact", "--allow-locks", "--dry-run", expect=0).stdout
    assert "VACUUM FULL" in planned and "of free disk" in planned and "Nothing was rewritten" in planned
    assert len(journal(store)) == 1

    done = store.cli("compact", "--allow-locks", "--shards", "1", "--reason", "disk full", "--json", expect=0)
    [rewritten] = [each for each in done.json["partitions"] if each["outcome"] == "rewritten"]
    assert (rewritten["kind"], rewritten["shard"]) == ("record", 1)
    assert rewritten["bytes_after"] == store.value("SELECT pg_total_relation_size(%s)", [rewritten["table"]])
    assert done.json["returned_bytes"] == rewritten["bytes_before"] - rewritten["bytes_after"] > 0
    assert done.json["disk_needed"][0]["bytes"] > rewritten["bytes_after"]
    assert done.stderr.index("of free disk") < done.stderr.index("Measured")
    assert journal(store)[-1]["reason"] == "disk full"


@pytest.mark.slow
def test_outside_its_window_it_does_nothing_and_inside_it_compacts_in_place(make_store):
    store = make_store(shards=1, etalons=60, payload_bytes=1000, kinds=("record",))
    store.configure("other")
    archive(store)

    def window(*hours):
        return "-".join(f"{datetime.now(UTC) + timedelta(hours=each):%H:%M}" for each in hours) + " UTC"

    outside = store.cli("compact", "--window", window(2, 3), "--json", expect=0).json
    assert (outside["status"], outside["returned_bytes"]) == ("STOPPED", 0)
    assert [(row["mode"], row["status"], row["passes"]) for row in journal(store)[1:]] == [
        ("compact", "STOPPED", 0)
    ]
    assert "outside the window" in outside["message"]

    inside = store.cli("compact", "--window", window(-1, 1), "--json", expect=0).json
    assert (inside["partitions"][0]["method"], inside["status"]) == ("in place", "COMPLETED")
    assert inside["returned_bytes"] > inside["partitions"][0]["bytes_after"]
