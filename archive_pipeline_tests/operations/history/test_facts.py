"""What the revisions alone would hide: a cleared value, a deletion, a merge and a contained record."""

import pytest

from archive_pipeline.operations.history import read_past, report
from archive_pipeline.operations.history.options import HistoryOptions
from archive_pipeline.operations.history.page import page
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.payloads import record
from archive_pipeline_tests.support.writes import Revision

ANN = Revision(create_date="2026-01-10", data_b=record(name="Ann"))


@pytest.fixture
def store(empty_store):
    empty_store.configure(None)
    return empty_store


def past_of(store, etalon, **dates):
    question = HistoryOptions.parse({"etalon": etalon.id} | dates).question
    with Session(store.properties) as session:
        return read_past(session, etalon.id, question, Parameters(), Observer())


def test_a_cleared_value_is_a_change_and_a_deleted_period_has_no_values(store):
    payloads = [record(name="Ann"), record(name="Ann", phone=None)]
    tombstone = Revision(valid_from="2030-01-01", status="INACTIVE", data_b=record(name="Copy"))
    back = Revision(valid_from="2040-01-01", data_b=record(name="Copy"))
    etalon = store.add_etalon([*(Revision(data_b=each) for each in payloads), tombstone, back])

    past = past_of(store, etalon, as_of="2031-01-01")

    found, cleared = report.as_json(past), past.history.entries[1]
    assert [each["changes"] for each in found["revisions"][1:]] == [
        [{"attribute": "phone", "from": None, "to": None, "change": "cleared"}],
        [],
        [{"attribute": "name", "from": None, "to": "Copy", "change": "added"}],
    ]
    assert list(report.change_lines(cleared, past.edits[cleared]))[1:] == ["  phone: (absent) -> null"]
    assert [(each["deleted"], each["attributes"]) for each in found["answer"]] == [(True, None)]


def test_a_deleted_record_has_values_only_before_its_deletion(store):
    etalon = store.add_etalon([ANN])
    store.delete(etalon, "2026-05-01 09:30Z", "boris")

    def values(**dates):
        return report.as_json(past_of(store, etalon, **dates))["answer"][0]["attributes"]

    past = past_of(store, etalon, as_of="2026-06-01")
    found = report.as_json(past)
    assert (found["deleted"], found["deleted_at"], found["deleted_by"]) == (
        True,
        "2026-05-01 09:30:00+00",
        "boris",
    )
    assert report.headline(past.history).endswith("It is deleted since 2026-05-01 09:30:00, by boris.")
    assert "It is deleted since 2026-05-01 09:30:00, by boris." in page(past)
    assert values(as_of="2026-06-01") is values(known_at="2026-06-01") is None
    assert values(as_of="2026-04-01") == values(known_at="2026-04-01") == {"name": "Ann"}

    store.query_nodes("ALTER TABLE {etalons} DROP update_date, DROP updated_by")
    store.query_nodes("ALTER TABLE {origins} DROP update_date, DROP updated_by, DROP status")
    assert report.headline(past_of(store, etalon).history).endswith("an unknown date, by an unknown user.")
    assert values(as_of="2100-01-01") is None


def test_an_origin_that_came_by_a_merge_says_from_where_and_when(store):
    loser, survivor = store.add_etalon([ANN]), store.add_etalon([ANN])
    store.merge(loser, into=survivor)
    store.query_shards("UPDATE {origins} SET update_date = '2026-05-01Z' WHERE update_date IS NOT NULL")
    said = f"came by a merge from the etalon {loser.id}, on 2026-05-01 00:00:00 or earlier"

    before, after = (past_of(store, survivor, known_at=day) for day in ("2026-04-01", "2026-06-01"))

    assert [note for note in before.notes if said in note and str(loser.origins[0]) in note]
    assert not [note for note in after.notes if "merge" in note]
    assert report.origin_title(after.history, loser.origins[0]).endswith(said)
    merges = {each["origin_id"]: each["merged_from"] for each in report.as_json(before)["answer"]}
    assert merges == {loser.origins[0]: loser.id, survivor.origins[0]: None}
    lost = past_of(store, loser, known_at="2026-04-01")
    assert lost.history.survivors == [survivor.id] and "has its origins now" in report.no_answer(lost)

    store.append(loser)
    store.configure("other")
    archive(store)
    store.wipe(survivor)
    assert f"from the etalon {loser.id}, on an unknown" in " ".join(
        past_of(store, survivor, known_at="2026-04-01").notes
    )


@pytest.mark.parametrize("has_an_origin", [True, False])
def test_a_relation_that_contains_a_record_names_it(store, has_an_origin):
    contained, relation = store.add_etalon([ANN]), store.add_etalon([], kind="relation")
    statement = "UPDATE {etalons} SET reltype = 'CONTAINS', etalon_id_to = %s"
    store.query_shards(statement, [contained.id], kind="relation")
    store.query_shards("DELETE FROM {origins} WHERE NOT %s", [has_an_origin], kind="relation")

    past = past_of(store, relation, as_of="2026-06-01")

    assert report.as_json(past)["contained_record"] == contained.id
    assert str(contained.id) in report.no_answer(past)
    assert f"contains the record {contained.id}" in past.notes[-1] and "merge" not in " ".join(past.notes)
    store.delete(relation, "2026-01-01")
    assert report.no_answer(past_of(store, relation, as_of="2026-06-01")) == "It has no values on this date."
