"""What an auditor sees: in the terminal, in JSON and on the page."""

import pytest

from archive_pipeline.operations import history
from archive_pipeline.operations.history import report
from archive_pipeline.operations.history.options import HistoryOptions
from archive_pipeline.session.observer import Observer
from archive_pipeline.session.session import Session
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline_tests.defs.browser import browsing
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.external_ids import give_key, wipe
from archive_pipeline_tests.support.history import adopt, in_archive, purge
from archive_pipeline_tests.support.payloads import record
from archive_pipeline_tests.support.writes import Revision

pytestmark = pytest.mark.no_classifiers

HOSTILE = "<script>alert(1)</script>\x1b[2J[red]\u202e"
ESCAPED = r"<script>alert(1)</script>\u001b[2J[red]\u202e"


@pytest.fixture
def person(empty_store):
    edits = [
        ("2026-01-10", "anna", record(name="Ann", age=30), {}),
        ("2026-04-10", "boris", record(age=30, name="Анна"), {}),
        ("2026-05-10", "eve", record(name="Eve"), {"approval": "DECLINED"}),
        ("2026-07-10", "<b>", record(name=HOSTILE), {}),
        ("2026-08-10", "import", b"\x00\xff", {"valid_to": "2019-12-31 23:59:59.999"}),
        ("2026-09-10", "anna", None, {"valid_from": "2040-01-01", "status": "INACTIVE"}),
        ("2026-10-10", "eve", record(name="Draft"), {"approval": "PENDING"}),
    ]
    revisions = [Revision(create_date=day, created_by=who, data_b=b, **more) for day, who, b, more in edits]
    return give_key(empty_store, empty_store.add_etalon(revisions), "CRM-21")


def asked(store, *flags, expect=0):
    return store.cli("history", "--external-id", "CRM-21", *flags, expect=expect)


@pytest.mark.slow
def test_who_changed_what_and_what_was_known_when(empty_store, person, tmp_path, monkeypatch):
    store, page = empty_store, tmp_path / "history.html"
    store.configure("other")
    archive(store)

    question = ["--as-of", "01.03.2026 Europe/Moscow", "--known-at", "2026-06-01T00:00Z"]
    found = asked(store, *question, "--json", "--html", page).json
    [answer] = found["answer"]
    assert (answer["revision"], answer["place"], answer["source_system"]) == (2, "archive", "crm")
    assert answer["attributes"] == {"name": "Анна", "age": 30}
    assert (found["as_of"], found["answer_may_be_incomplete"]) == ("2026-03-01T00:00:00+03:00", False)
    assert [each["replaces"] for each in found["revisions"]] == [None, 1, 2, 2, 4, 4, 6]
    assert [each["also_replaces"] for each in found["revisions"]] == [[]] * 6 + [[5, 4]]
    assert found["revisions"][1]["changes"] == [
        {"attribute": "name", "from": "Ann", "to": "Анна", "change": "changed"}
    ]
    assert found["revisions"][4]["undecoded"] == {"column": "data_b", "size": 2, "start_hex": "00ff"}
    html = page.read_text()
    assert "<script" not in html and "by &lt;b&gt;" in html and "\u202e" not in html and "Анна" in html

    shown = " ".join(asked(store, *question).stdout.split())
    assert "Valid on 2026-03-01 00:00 UTC+03:00, as known at 2026-06-01 00:00 UTC:" in shown
    assert 'age 30 name "Анна"' in shown
    shown = " ".join(asked(store).stdout.split())
    assert 'Revision 2 by boris, 2026-04-10 00:00:00, replaces 1: name: "Ann" -> "Анна"' in shown
    assert "Revision 3 (DECLINED) by eve" in shown and "age: 30 -> (absent)" in shown and ESCAPED in shown
    assert "2 bytes of data_b: 00ff" in shown and "(the period) (deleted)" in shown
    assert "(on other dates it replaces 5, 4)" in shown

    today = asked(store, "--as-of", "2026-03-01", "--json").json
    assert today["answer"][0]["revision"] == 4 and "Revision 7 of origin" in today["notes"][0]
    assert asked(store, "--known-at", "2026-02-01", "--json").json["answer"][0]["revision"] == 1
    assert asked(store, "--known-at", "2025-02-01", "--json").json["answer"] == []
    assert "which deletes the period" in asked(store, "--as-of", "2041-01-01").stdout
    assert "known_at: '31.02.2026' is not a date" in asked(store, "--known-at", "31.02.2026", expect=2).stderr
    assert "not both" in asked(store, person.id, expect=2).stderr

    with monkeypatch.context() as patch:
        patch.setattr(history, "MOST_COMPARED_BYTES", sum(each["bytes"] for each in found["revisions"][3:]))
        with Session(store.properties) as session:
            limited = report.as_json(history.read_past(session, person.id, None, Parameters(), Observer()))
    assert [each["compared"] for each in limited["revisions"]] == [False] * 5 + [True] * 2
    assert "only for the latest 3 of 7 revisions" in limited["notes"][0]

    wipe(store, person)
    wiped = asked(store, *question, "--json").json
    assert wiped["answer"] == found["answer"] and wiped["answer_may_be_incomplete"]
    purge(store, person)
    assert "A purge (operation" in store.cli("history", person.id, expect=2).stderr


@pytest.mark.slow
def test_it_says_where_truncate_may_have_erased_the_answer(empty_store, person):
    store = empty_store
    store.configure("truncate")
    assert archive(store, archive_records=False).totals.moved == 0
    store.query_shards("DELETE FROM {vistory} WHERE revision = 3")
    assert asked(store, "--known-at", "2026-06-01", "--json").json["answer_may_be_incomplete"] is False

    assert archive(store).totals.moved == 2
    found = asked(store, "--known-at", "2026-06-01", "--json").json
    assert found["answer"] == [] and found["answer_may_be_incomplete"]
    assert "truncate (operation" in found["notes"][-1] and "other people's" in " ".join(found["notes"])
    assert asked(store, "--known-at", "2026-08-01", "--json").json["answer_may_be_incomplete"] is False

    # The archive gets a journal of its own, and that of the run with truncate remains on the live node.
    store.configure("other")
    store.add_etalon(2)
    archive(store)
    assert "truncate (operation" in asked(store, "--known-at", "2026-06-01", "--json").json["notes"][-1]
    totals = store.cli("report", "--since", "2020-01-01", "--json").json["totals"]
    assert (totals["archived_revisions"], totals["truncated_revisions"]) == (1, 2)


@pytest.mark.slow
def test_it_warns_of_a_wipe_and_of_a_loss_in_the_archive_or_the_journal(empty_store, person):
    store = empty_store

    def past_of(etalon, **dates):
        with Session(store.properties) as session:
            return history.read_past(
                session,
                etalon.id,
                HistoryOptions.parse({"etalon": etalon.id} | dates).question,
                Parameters(),
                Observer(),
            )

    def warns():
        return bool(past_of(person, known_at="2026-06-01").doubts)

    # Its second revision remains live, so the wipe deletes it, and the third seems to have made its change.
    wiped = store.add_etalon([Revision(valid_to=f"{year}-01-01") for year in (2020, 2030, 2020, 2020)])
    store.configure("live")
    archive(store)
    store.wipe(wiped)
    assert "other people's" in " ".join(past_of(wiped).notes)
    assert not warns()
    store.configure(None)
    assert warns()

    store.configure("live")
    in_archive(store, "DELETE FROM {schema}.record_vistory WHERE revision = 2")
    in_archive(store, "DELETE FROM {schema}.batch_job_execution")
    archive(store)
    assert warns()
    in_archive(store, "UPDATE {schema}.batch_job_execution SET start_time = '2020-01-01'")
    assert not warns()
    in_archive(store, f"DROP TABLE {{schema}}.record_vistory_p{person.shard}")
    assert warns()

    store.configure("other")
    adopt(store)
    archive(store)
    assert warns()


@pytest.mark.slow
@pytest.mark.system_programs
def test_the_page_fits_a_telephone_and_loads_nothing(empty_store, person, tmp_path):
    empty_store.configure("other")
    archive(empty_store)
    asked(empty_store, "--as-of", "2026-03-01", "--html", tmp_path / "history.html")
    with browsing(tmp_path.as_uri()) as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto((tmp_path / "history.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 390 and len(requests) == 1
        assert [page.locator(f".periods i.{tier}").count() for tier in ("live", "archived")] == [4, 3]
        assert ESCAPED in page.inner_text("body")
