"""The pages on retention, followed with no more privileges than the manual grants."""

import pytest

from archive_pipeline_tests.docs.following import Page
from archive_pipeline_tests.support import external_ids
from archive_pipeline_tests.support.cold import Directory

pytestmark = pytest.mark.slow


def test_retention(site):
    store = site.store
    in_a_case, to_erase = sorted(store.etalons(), key=lambda each: -len(store.live_revisions(each)))[:2]
    external_ids.give_key(store, in_a_case, "CRM-21")
    external_ids.give_key(store, to_erase, "CRM-42")
    site.shell("archive-pipeline run --operation nightly")
    store.cold = Directory(site.add_directory("/mnt/cold/mdm"))
    archived = len(store.archived_rows())
    assert store.archived_revisions(in_a_case) and store.archived_revisions(to_erase)

    with Page("docs/tasks/retention.md") as page:
        site.set_properties(page.next("properties"))
        site.shell(page.next("sh"))
        site.add_operations(page.next("yaml").replace("older_than_days: 90", "older_than_days: 0"))
        site.shell(page.next("sh"))
        assert 0 < len(store.frozen_rows()) == len(store.archived_rows()) < archived

        site.shell(page.next("sh"))
        site.shell(page.next("sh"))
        assert store.archived_revisions(in_a_case)
        site.shell(page.next("sh"))

        external_ids.wipe(store, to_erase)
        site.shell(page.next("sh"))
        site.shell(page.next("sh"))
    assert not store.archived_revisions(to_erase)
    assert str(to_erase.id) in (store.directory / "receipt-41.txt").read_text()
