"""The pages on the cold tier, holds, retention and erasure, followed with only the manual's privileges."""

import pytest

from archive_pipeline_tests.docs.following import Page
from archive_pipeline_tests.support import external_ids
from archive_pipeline_tests.support.cold import Directory

pytestmark = pytest.mark.slow


def test_retention(site):
    store = site.store
    by_size = sorted(store.etalons(), key=lambda each: -len(store.live_revisions(each)))
    in_a_case, to_erase, wiped_with_no_request = by_size[:3]
    external_ids.give_key(store, in_a_case, "CRM-21")
    external_ids.give_key(store, to_erase, "CRM-42")
    site.shell("archive-pipeline run --operation nightly")
    store.cold = Directory(site.add_directory("/mnt/cold/mdm"))
    archived = len(store.archived_rows())

    with Page("docs/cold.md", "Setting up") as page:
        site.set_properties(page.next("properties"))
        site.add_operations(page.next("yaml").replace("older_than_days: 90", "older_than_days: 0"))
        site.shell(page.next("sh"))
    assert len(store.frozen_rows()) == len(store.archived_rows()) == archived

    with Page("docs/holds.md") as holds, Page("docs/retention.md") as page:
        held = store.archived_revisions(in_a_case)
        site.shell(holds.next("sh"))
        site.shell(holds.next("sh"))
        site.shell(page.next("sh"))
        site.add_operations(page.next("yaml"))
        site.shell(page.next("sh"))
        site.shell(holds.next("sh"))
    assert 0 < len(store.frozen_rows()) == len(store.archived_rows()) < archived
    assert held and store.archived_revisions(in_a_case) == held

    external_ids.wipe(store, to_erase)
    external_ids.wipe(store, wiped_with_no_request)
    with Page("docs/purge.md") as page:
        site.shell(page.next("sh"))
        assert store.archived_revisions(to_erase)
        site.shell(page.next("sh"))
        assert not store.archived_revisions(to_erase) and store.archived_revisions(wiped_with_no_request)
        site.add_operations(page.next("yaml"))
        site.shell(page.next("sh"))
    assert not store.archived_revisions(wiped_with_no_request)
    assert str(to_erase.id) in (store.directory / "receipt-41.txt").read_text()
