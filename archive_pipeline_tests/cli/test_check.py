import pytest

from archive_pipeline.operations.check import check_installation
from archive_pipeline.session.session import Session


def findings(store):
    with Session(store.properties) as session:
        return check_installation(session)


@pytest.mark.slow
def test_a_sound_site_passes_and_nothing_is_created(store):
    store.configure("live")
    result = store.cli("check", expect=0)
    assert "Ready" in result.stdout
    assert store.nodes[0].password not in result.output
    assert store.value("SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'com_universe%'") == 0


@pytest.mark.shards(4)
def test_every_problem_is_listed_at_once(store):
    store.query("CREATE TABLE note (origin_id uuid, revision int)")
    store.query(
        "ALTER TABLE note ADD FOREIGN KEY (origin_id, revision)"
        " REFERENCES org_unidata_mdm_data.record_vistory_p2 (origin_id, revision)"
    )
    store.query("ALTER TABLE org_unidata_mdm_data.relation_vistory DROP COLUMN create_date")
    store.configure(None)
    (store.directory / "operations.yaml").write_text("operations:\n  night:\n    keep: 1\n")
    problems = store.cli("check", "--json", expect=2).json["problems"]
    for cause in ("data.truncate", "night", "foreign key", "create_date"):
        assert sum(cause in problem for problem in problems) == 1, (cause, problems)


def test_an_operation_that_could_do_no_work_is_a_problem(store):
    store.configure("live")
    (store.directory / "operations.yaml").write_text(
        "operations:\n"
        "  names: {registries: [person, persno], classifiers: nothing}\n"
        "  old: {job: expire, keep_days: 9, registries: persno, shards: 7,\n"
        "        erase_for_good: history of registries persno older than 9 days}\n"
        "  late: {job: verify, cron: '0 6 * * *', window: 01:00-05:00}\n"
        "  sound: {registries: person, shards: 0, cron: '0 1 * * *', window: 01:00-05:00}\n"
    )
    assert [problem.split(": ")[:2] for problem in findings(store).problems] == [
        ["operation 'names'", "registries"],
        ["operation 'names'", "classifiers"],
        ["operation 'old'", "shards"],
        ["operation 'old'", "registries"],
        ["operation 'late'", "cron"],
    ]


@pytest.mark.shards(4)
def test_publications_and_missing_indexes_are_noted(store):
    store.configure("live")
    assert findings(store).notes == []
    store.query("CREATE PUBLICATION feed FOR TABLE org_unidata_mdm_data.record_vistory")
    store.query(
        "CREATE PUBLICATION edits FOR TABLE org_unidata_mdm_data.record_vistory WITH (publish = 'update')"
    )
    index = (
        "SELECT indexname FROM pg_indexes WHERE tablename = 'record_origins_p1' AND indexdef LIKE '%hash%'"
    )
    store.query(f"DROP INDEX org_unidata_mdm_data.{store.value(index)}")
    publication, indexes = findings(store).notes
    assert "publication feed" in publication
    assert "record_origins_p1 (etalon_id)" in indexes


def test_a_standby_of_the_archive_is_named(store, make_server, make_database, make_replica):
    primary = make_server()
    store.configure(make_database(primary))
    make_replica(primary)
    assert any("waits for a flush by the standby 'replica'" in note for note in findings(store).notes)
