"""What the pages show, to a client and in a real browser."""

import ast
import re
from html import unescape
from pathlib import Path
from string import Formatter

import pytest

import archive_pipeline
from archive_pipeline.reports.phrases import russian
from archive_pipeline.web import records
from archive_pipeline_tests.defs.browser import browsing
from archive_pipeline_tests.docs.readers import configure_reader
from archive_pipeline_tests.support.cold import freeze, with_cold_tier
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.external_ids import give_key
from archive_pipeline_tests.support.pausing import pause
from archive_pipeline_tests.support.payloads import attribute, record
from archive_pipeline_tests.support.writes import Revision
from archive_pipeline_tests.web.conftest import TOKEN

HOSTILE = "\"'><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}{0}" + "W" * 80


def numbers_on(text):
    return [int(number) for number in re.findall(r"</i>\s+Revision (\d+) by", text)]


def link_on(text, words):
    return unescape(re.search(rf'href="([^"]+)">{words}', text)[1])


def test_a_search_leads_to_the_history_or_lists_the_matches(store, serve):
    one = give_key(store, store.add_etalon(1), "CRM-21")
    twins = [give_key(store, store.add_etalon(1), "77", system) for system in ("crm", "erp")]
    odd = give_key(store, store.add_etalon(1), str(one.origins[0]))
    site = serve(store)

    def found(query):
        return site.post("/search", data={"query": query})

    for query, etalon in [("CRM-21", one), (one.id.hex.upper(), one), (str(one.origins[0]), odd)]:
        assert found(query).headers["location"] == f"/history/{etalon.id}"
    spaced = found(" CRM-21 ").text
    assert "Without the spaces around it" in spaced and f'href="/history/{one.id}"' in spaced
    assert all(f'href="/history/{each.id}"' in found("77").text for each in twins)
    assert [found(query).status_code for query in ("crm-21", "\0", "%", "")] == [404, 404, 404, 200]


@pytest.mark.slow
def test_a_long_history_is_paged_across_the_tiers_and_answers_during_a_pause(store, server, serve):
    edits = [Revision(create_date=f"{1980 + n}-01-01", data_b=record(n=1000 + n)) for n in range(1, 46)]
    etalon = with_cold_tier(store).add_etalon(edits)
    archive(store, keep_single_period=30)
    freeze(store)
    archive(store)
    pause(store, reason="month end")
    configure_reader(store, server)
    site = serve(store)

    first = site.get(f"/history/{etalon.id}", params={"known_at": "01.06.1983", "as_of": ""}).text
    second = site.get(link_on(first, "Older")).text
    store.append(etalon)
    last = site.get(link_on(first, "The oldest")).text

    assert "<div>1003</div>" in first and "known_at=01.06.1983" in link_on(second, "Back to the values")
    assert numbers_on(first) + numbers_on(second) + numbers_on(last) == list(range(45, 0, -1))
    assert "<div>1001</div>" in last and "Older" not in last
    mistaken = site.get(f"/history/{etalon.id}", params={"as_of": "31.02.2026"})
    assert (
        mistaken.status_code == 400
        and "is not a date" in mistaken.text
        and 'id="values"' not in mistaken.text
    )
    assert "not a range" in site.get("/report", params={"since": "2026-03-01 09:00-11:00"}).text
    assert "month end" in site.get("/status").text and "44 archived" in site.get("/report").text


@pytest.mark.slow
def test_a_page_reads_under_4_mib_of_payloads(store, serve):
    sizes = [5 * 2**20, *[2**20] * 5]
    etalon = store.add_etalon([Revision(data_b=record(n=n, text="x" * size)) for n, size in enumerate(sizes)])
    site = serve(store)

    first = site.get(f"/history/{etalon.id}").text
    assert first.count("Show its changes") == 4
    assert "Replaces revision 3" in site.get(link_on(first, "Show its changes")).text
    alone = site.get(re.findall(r'href="([^"]+)">Show its changes', first)[-1]).text
    assert "too large for a page" in alone and "xxx" not in alone


def test_a_record_and_its_relations_and_classifications_link_to_each_other(store, serve, monkeypatch):
    owner, target = store.add_etalon(1), store.add_etalon(1)
    relation, classification = (
        store.add_etalon(1, kind=kind, leaves=owner) for kind in ("relation", "classifier")
    )
    store.query_shards("UPDATE {etalons} SET etalon_id_to = %s", [target.id], kind="relation")
    monkeypatch.setattr(records, "SECONDS_FOR_LINKS", 30)
    site = serve(store)

    def linked(etalon, more=""):
        ids = re.findall(r'href="/history/([\w-]+)"', site.get(f"/history/{etalon.id}{more}").text)
        return {each for each in (owner, target, relation, classification) if str(each.id) in ids} - {etalon}

    assert linked(owner) == linked(owner, "/links") == {relation, classification, target}
    assert linked(target) == {relation, owner} and linked(relation) == {owner, target}
    assert linked(classification) == {owner}
    at_the_end = site.get(f"/history/{owner.id}?as_of=31.12.9999").text
    assert (
        "Valid on 9999-12-31" in at_the_end
        and "There is no archive, or" in at_the_end
        and "node0" not in at_the_end
    )
    assert (
        f'"/history/{owner.id}?as_of=31.12.9999"' in site.get(f"/history/{relation.id}?as_of=31.12.9999").text
    )
    monkeypatch.setattr(records, "LINKS_IN_A_HISTORY", 1)
    assert link_on(site.get(f"/history/{owner.id}").text, "Show the list") == f"/history/{owner.id}/links"


@pytest.mark.slow
@pytest.mark.system_programs
def test_hostile_text_in_every_field_stays_text_on_a_phone_in_both_languages(store, serve):
    edits = [
        Revision(created_by=HOSTILE, data_b=attribute(50, HOSTILE, (303, f"{HOSTILE}{n}\u202e")))
        for n in range(139)
    ]
    person, twin = (store.add_etalon(each, name=HOSTILE) for each in (edits, 1))
    give_key(store, person, HOSTILE, HOSTILE)
    give_key(store, twin, HOSTILE, "other")
    store.add_etalon(1, kind="relation", name=HOSTILE, leaves=person)
    archive(store, operation_id=HOSTILE)
    store.delete(twin, by=HOSTILE)
    pause(store, reason=HOSTILE)
    address = serve(store).address

    with browsing(address) as page:
        page.set_viewport_size({"width": 390, "height": 800})

        def assert_safe(*words):
            assert page.locator("img, script").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") == 390
            text = page.inner_text("body")
            assert all(each in text for each in words) and "\u202e" not in text

        page.goto("/")
        page.get_by_label("Token").fill(TOKEN)
        page.get_by_role("button", name="Sign in").click()
        page.get_by_label("External id or etalon id").fill(HOSTILE)
        page.get_by_role("button", name="Find").click()
        page.get_by_text("2 records have this external id").wait_for()
        assert_safe(HOSTILE)
        assert page.input_value("[name=query]") == HOSTILE and "onerror" not in page.url
        page.locator(f"a[href$='{person.id}']").click()
        page.get_by_label("Valid on").fill("2026-03-01")
        page.get_by_role("button", name="Show").click()
        page.wait_for_url("**as_of=2026-03-01*")
        assert_safe(HOSTILE, "Valid on 2026-03-01", "1 to 20 of 139")
        page.get_by_role("link", name="Русский").click()
        page.get_by_text("Значения на 01.03.2026").wait_for()
        assert_safe(HOSTILE, "1–20 из 139")
        for path, words in [
            (f"/history/{twin.id}", "Эталон удалён"),
            (f"/history/{person.id}/links", "связь к записи"),
            ("/status", "Все операции приостановлены"),
            ("/report", "Архивировано ревизий"),
        ]:
            page.goto(path)
            assert_safe(HOSTILE, words)
        for path in (f"/history/{person.id}?known_at=", "/report?since="):
            page.goto(path + HOSTILE)
            assert_safe("не дата")
        assert page.evaluate("document.cookie") == ""


def test_every_phrase_has_its_russian_with_the_same_fields():
    package, used = Path(archive_pipeline.__file__).parent, set()
    for path in package.rglob("*.py"):
        if "Phrase(" in (source := path.read_text()):
            calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
            first = (call.args[0] for call in calls if getattr(call.func, "id", "") == "Phrase")
            used |= {each.value for each in first if isinstance(each, ast.Constant)}
    for path in package.rglob("*.html"):
        used |= set(re.findall(r'\b_\("([^"]+)"', path.read_text()))

    def fields(template):
        return sorted(each[1:3] for each in Formatter().parse(template) if each[1])

    assert len(used) > 100 and used - russian().keys() == set()
    assert [key for key, text in russian().items() if fields(key) != fields(text)] == []
    # The rest are the words that the code takes from values.
    assert [key for key in russian().keys() - used if len(key.split()) > 2] == []
