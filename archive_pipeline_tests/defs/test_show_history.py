"""The job show_history."""

import pytest
from dagster import serialize_value

from archive_pipeline_tests.defs.runs import execute, failure_of
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.external_ids import give_key
from archive_pipeline_tests.support.payloads import record
from archive_pipeline_tests.support.writes import Revision


@pytest.mark.slow
def test_it_shows_who_changed_which_attribute_and_stores_no_value(located, instance, monkeypatch):
    payloads = [record(surname="Secretova", age=30303), record(surname="Hiddenova", age=30303), b"\0Private"]
    revisions = [
        Revision(create_date=f"2026-0{month}-01", created_by=f"user{month}", data_b=payload)
        for month, payload in enumerate(payloads, 1)
    ]
    etalon = give_key(located, located.add_etalon(revisions), "PASSPORT-77")
    archive(located)
    monkeypatch.setenv("ARCHIVE_PIPELINE_SERVE_URL", "https://history.example.com/")

    result = execute("show_history", instance, {"etalon": str(etalon.id), "known_at": "15.02.2026"})

    [output] = [event for event in result.all_events if event.is_successful_output]
    metadata = output.event_specific_data.metadata
    changes = [(row.data["by"], row.data["changed"]) for row in metadata["changes"].records]
    assert changes[:2] == [("user3", "(not decoded)"), ("user2", "surname")]
    assert "Revision 2, valid on all dates" in metadata["result"].text
    assert metadata["values"].url.startswith(f"https://history.example.com/history/{etalon.id}?as_of=")
    assert "&known_at=2026-02-15T00%3A00" in metadata["values"].url
    stored = "".join(map(serialize_value, instance.all_logs(result.run_id)))
    for private in ("Secretova", "Hiddenova", "Private", b"Pri".hex(), "PASSPORT-77"):
        assert private not in stored
    assert execute("show_history", instance, {"external_id": "PASSPORT-77"}).success
    assert "Give an etalon id or" in failure_of(instance, execute("show_history", instance).run_id)
