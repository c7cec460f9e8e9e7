"""Dagster's UI in headless Chromium."""

import shutil
from contextlib import contextmanager

import yaml
from playwright.sync_api import sync_playwright

from archive_pipeline.demo.ui import LOCATION

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def browsing(url):
    chromium = shutil.which("chromium")
    assert chromium, "These tests need chromium on PATH."
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=_FLAGS) as it,
    ):
        page = it.new_page(base_url=url, viewport={"width": 1400, "height": 850})
        page.set_default_timeout(120_000)
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())
        # Or else an invitation to Dagster's community covers the first page.
        page.add_init_script("localStorage.setItem('communityNux', '1')")
        yield page


def type_config(page, config):
    page.locator(".CodeMirror").first.click()
    page.keyboard.press("Control+A")
    with page.expect_response(lambda answer: "PreviewConfigQuery" in answer.url and _holds(answer, config)):
        page.keyboard.insert_text(yaml.safe_dump(config))


def launch_from_the_launchpad(page, job, config):
    """Returns the run's id, once its page says that it has succeeded."""
    page.goto(f"/locations/{LOCATION}/jobs/{job}/playground")
    page.get_by_text("No errors").wait_for()
    type_config(page, config)
    page.get_by_role("button", name="Launch Run").click()
    page.wait_for_url("**/runs/*")
    page.get_by_text("RUN_SUCCESS").wait_for()
    return page.url.rpartition("/")[2].partition("?")[0]


def launch_backfill(page, asset, registry, config):
    """On all the shards."""
    page.goto(f"/assets/{asset}?view=partitions")
    page.get_by_role("button", name="Materialize").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("button", name="All", exact=True).nth(1).click()
    dialog.get_by_text("Select a partition or create one").first.click()
    page.get_by_role("menuitem", name=registry).click()
    dialog.get_by_text("Launch runs to").click()
    dialog.get_by_text("Config", exact=True).click()
    dialog.get_by_role("button", name="Add config").click()
    type_config(page, {"ops": {asset: {"config": config}}})
    page.get_by_role("button", name="Save config").click()
    with page.expect_response(lambda answer: "op=Launch" in answer.url):
        dialog.get_by_role("button", name="Launch backfill").click()


def _holds(answer, config):
    sent = answer.request.post_data_json["variables"]["runConfigData"]
    return (yaml.safe_load(sent) if isinstance(sent, str) else sent) == config
