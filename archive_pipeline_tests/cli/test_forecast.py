import re
import shlex
import shutil

import pytest
from playwright.sync_api import sync_playwright

from archive_pipeline.operations.forecast.page import page
from archive_pipeline.reports.report import size
from archive_pipeline_tests.support.fitting import forecast

MARKUP = "<script>document.title='ran'</script>[bold]"
RIGHT_EDGES = "[...document.querySelectorAll('td, svg, text')].map(it => it.getBoundingClientRect().right)"


def test_tables_json_and_a_page_with_names_as_text(store):
    store.add_etalon(40, name=MARKUP)
    store.configure(None)
    path = store.directory / "прогноз.html"

    result = store.cli(
        "forecast", "--html", path, "--sample", "50%", "--no-archive-relations", "--json", expect=0
    )

    [scope] = [scope for scope in result.json["scopes"] if scope["scope"] == MARKUP]
    assert [figure["moved"] for figure in scope["keeps"]] == [39, 38, 35, 30, 20, 0, 0]
    assert {scope["kind"] for scope in result.json["scopes"]} == {"record", "classifier"}
    assert result.json["estimated"] and "An estimate" in result.stderr
    assert MARKUP in result.stderr
    html = path.read_text(encoding="utf-8")
    assert "&lt;script&gt;" in html and "<mark>estimate" in html
    at_keep_1 = result.json["totals"]["keeps"][0]
    for name in ("cold_file_bytes", "cold_bookkeeping_bytes"):
        assert at_keep_1[name] and size(at_keep_1[name]) in html and size(at_keep_1[name]) in result.stderr
    assert not re.search(r"<script|<link|src=|href=|url\(", html)
    assert not store.value("SELECT count(*) FROM pg_namespace WHERE nspname ~ 'archive'")


@pytest.mark.shards(4)
def test_the_parameters_that_it_shows_move_exactly_a_registrys_total(store):
    store.configure()
    registry = store.etalons("record")[0].name
    result = store.cli("forecast", "--registries", registry, "--shards", "0-1", "--json", expect=0)
    assert "add --no-archive-classifications" in result.json["notes"][0]
    [total] = result.json["registries"]
    of_scopes = [each["keeps"][0]["moved"] for each in result.json["scopes"] if each["scope"] == registry]
    assert total["keeps"][0]["moved"] == sum(of_scopes) > max(of_scopes)
    assert total["keeps"][0]["parameters"]["keep_multi_period"] == 1

    [flags] = re.findall(
        r"^  archive-pipeline run (.*)", result.stderr.replace("period 10", "period 1"), re.M
    )
    run = store.cli("run", *shlex.split(flags), "--dry-run", "--json", expect=0).json
    assert run["totals"]["moved"] == total["keeps"][0]["moved"]
    assert not any("classification" in note for note in run["notes"])


@pytest.mark.parametrize("target", ["missing/page.html", ".", "backend.properties"])
def test_a_page_that_cannot_go_there_is_refused(store, target):
    settings = store.configure(None).read_bytes()
    assert "--html" in store.cli("forecast", "--html", target, expect=2).stderr
    assert store.properties.read_bytes() == settings


def test_an_empty_store_has_a_page(empty_store):
    empty_store.configure(None)
    assert "Counted 0 revisions" in page(forecast(empty_store))


@pytest.mark.system_programs
def test_the_page_in_a_browser_with_200_scopes(make_store, tmp_path):
    store = make_store(shards=1, etalons=1500, revisions=3, registries=199, kinds=("record",))
    store.add_etalon(40, name=MARKUP + "w" * 200)
    store.configure(None)
    found = forecast(store)
    path = tmp_path / "forecast.html"
    path.write_text(page(found), encoding="utf-8")
    chromium = shutil.which("chromium")
    assert chromium, "This test needs the package chromium."

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        tab, requests = browser.new_page(), []
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(path.as_uri())
        assert tab.title().startswith("Archive forecast")
        assert MARKUP in tab.locator("#scopes").inner_text()
        assert tab.locator("#scopes b:visible").count() == 12
        tab.click("#scopes summary")
        assert tab.locator("#scopes b:visible").count() == len(found.scopes) > 190
        for width in (1280, 920, 390):
            tab.set_viewport_size({"width": width, "height": 800})
            assert tab.evaluate(f"Math.max(...{RIGHT_EDGES})") <= width
            assert tab.locator(".chart svg:visible").count() == 1
        assert requests == [path.as_uri()]
