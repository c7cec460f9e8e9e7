"""Short windows add up to the whole job, however each of them ends."""

from datetime import UTC, datetime, timedelta

import pytest

from archive_pipeline_tests.faults.scene import CENSUS, VACUUM, Step
from archive_pipeline_tests.support.waiting import wait_until

RUN = ["run", "--keep-single-period", 1, "--keep-multi-period", 1, "--no-archive-relations", "--no-vacuum"]


@pytest.fixture
def scene(make_scene):
    return make_scene(shards=3)


def window(opens, closes):
    """In seconds from now."""
    now = datetime.now(UTC)
    return "{:%T}-{:%T} UTC".format(*(now + timedelta(seconds=seconds) for seconds in (opens, closes)))


def stop_at_block(scene, number, **parameters):
    """One etalon is one block, and they count from 0."""
    reached = scene.live.on(CENSUS, "stall", skip=number)
    running = scene.run_in_background(etalon_block_size=1, **parameters)
    reached.wait()
    running.stop()
    scene.live.cut()
    report = running.report()
    assert report.status == "STOPPED"
    return report


@pytest.mark.parametrize(
    ("block", "threads"), [(2, 1), (2, 3), (10**6, 1)], ids=["blocks", "threads", "shorter than a block"]
)
@pytest.mark.slow
def test_short_windows_add_up_to_one_run(scene, block, threads):
    scene.configure({"data.threads": threads, "data.threads.cluster": threads})
    reports = []
    while not reports or reports[-1].status == "STOPPED":
        reports.append(scene.run(max_minutes=0.5 / 60, max_revisions_per_second=120, etalon_block_size=block))
        assert len(reports) < 100

    assert len(reports) > 3 and reports[-1].status == "COMPLETED"
    assert all("max_minutes" in report.message for report in reports[:-1])
    assert [(row["status"], row["moved"]) for row in scene.journal()] == [
        (report.status, report.totals.moved) for report in reports
    ]
    assert sum(report.totals.moved for report in reports) == scene.due
    scene.assert_archive_holds(scene.due)


@pytest.mark.slow
def test_no_shard_starves_when_there_is_nothing_to_move(scene):
    scene.run()
    examined = [stop_at_block(scene, 5, full_scan=True).totals.etalons for _ in range(4)]
    last = scene.run(full_scan=True)

    assert last.status == "COMPLETED"
    assert [*examined, last.totals.etalons] == [5, 5, 5, 5, 4]
    assert scene.run(full_scan=True).totals.etalons == 24


def test_the_end_of_a_window_stops_the_work(scene):
    scene.live.on(CENSUS, "stall", skip=1)
    report = scene.run(window=window(-60, 3))
    assert report.status == "STOPPED" and "window" in report.message
    assert [row["status"] for row in scene.journal()] == ["STOPPED"]


@pytest.mark.slow
def test_nothing_is_done_outside_the_window_and_nothing_is_forgotten(scene):
    stop_at_block(scene, 10)

    report = scene.run(window=window(3600, 7200))

    assert (report.status, report.totals.etalons) == ("STOPPED", 0)
    assert "outside the window" in report.message
    assert scene.assert_a_rerun_finishes().totals.etalons == 14


def test_the_command_exits_with_0_when_its_time_runs_out(scene):
    result = scene.store.cli(
        *RUN, "--max-minutes", 0.005, "--max-revisions-per-second", 10, "--json", expect=0
    )
    assert result.json["status"] == "STOPPED"
    assert [row["status"] for row in scene.journal()] == ["STOPPED"]


@pytest.mark.slow
def test_the_next_operation_goes_on_after_ctrl_c(scene):
    reached = scene.live.on(CENSUS, "stall", skip=10)
    command = scene.store.start_cli(*RUN, "--etalon-block-size", 1)
    reached.wait()

    command.interrupt()

    assert "Traceback" not in command.finish(expect=130).output
    assert [row["status"] for row in scene.journal()] == ["STOPPED"]
    assert scene.assert_a_rerun_finishes().totals.etalons == 14


@pytest.mark.slow
def test_the_next_operation_goes_on_after_a_crash(scene):
    reached = scene.live.on(CENSUS, "stall", skip=10)
    process = scene.run_in_a_process(etalon_block_size=1)
    reached.wait()
    wait_until(lambda: scene.journal()[0]["etalons"] == 10)

    scene.kill(process)

    assert scene.assert_a_rerun_finishes().totals.etalons == 14


@pytest.mark.slow
def test_a_block_that_ends_early_does_not_hide_an_unfinished_one_before_it(make_scene):
    scene = make_scene()
    scene.configure({"data.threads": 2, "data.threads.cluster": 2})
    hanging = scene.live.on(CENSUS, "stall", skip=3)
    running = scene.run_in_background(etalon_block_size=1)
    hanging.wait()
    wait_until(lambda: scene.journal()[0]["etalons"] == 23)
    running.stop()
    scene.live.cut()

    assert running.report().status == "STOPPED"
    scene.assert_a_rerun_finishes()


@pytest.mark.slow
@pytest.mark.parametrize(
    "other",
    [{"keep_multi_period": 2}, {"keep_days": 1}, {"shards": "0-2"}, {"archive_relations": True}],
    ids=str,
)
def test_another_selection_or_rule_starts_afresh_and_leaves_our_place(scene, other):
    stop_at_block(scene, 10)
    reports = scene.run(**other), scene.run(revision_block_size=7, max_minutes=60)
    assert [any("Continuing from" in note for note in report.notes) for report in reports] == [False, True]
    scene.assert_archive_holds(scene.due)


@pytest.mark.slow
def test_the_vacuum_is_bound_too_and_the_next_window_is_not_wasted(make_scene):
    scene = make_scene(payload_bytes=1000)
    # A cursor keeps a page pinned, and a vacuum that has to freeze the page waits for it.
    scene.store.query(f"ALTER DATABASE {scene.store.nodes[0].name} SET vacuum_freeze_table_age = 0")
    scene.store.query(f"ALTER DATABASE {scene.store.nodes[0].name} SET vacuum_freeze_min_age = 0")
    reader = scene.store.connect(autocommit=False)
    pin = f"DECLARE pin CURSOR FOR SELECT FROM {scene.vistory}; FETCH pin"
    scene.at(Step("live", "client", VACUUM), lambda: reader.execute(pin), skip=0)
    running = scene.run_in_background(vacuum=True)
    wait_until(lambda: scene.sessions("live", "wait_event = 'BufferPin'"), "the vacuum to wait")

    running.session.stop.request_in(0.1, "The window ended.")

    report = running.report(timeout=5)
    assert (report.status, report.message, report.totals.moved) == ("STOPPED", "The window ended.", scene.due)
    assert any("was interrupted" in note for note in report.notes)
    scene.wait_until_alone()
    scene.store.add_etalon(2)
    assert scene.run().totals.moved == 1
