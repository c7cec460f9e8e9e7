"""docs/monitoring.md, followed with no more privileges than it grants."""

import socket

import pytest

from archive_pipeline.demo.sandbox import free_port
from archive_pipeline_tests.docs.following import PASSWORD, Page
from archive_pipeline_tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.system_programs
def test_monitoring(site):
    site.shell("archive-pipeline run --operation nightly")
    home, prometheus = site.add_directory("/etc/archive-monitor"), site.add_directory("/etc/prometheus")
    site.examples["3002"] = str(port := free_port())
    site.examples["its password"] = PASSWORD
    site.environment = {}

    with Page("docs/monitoring.md") as page:
        site.sql("db-a", page.next("sql"))
        site.sql("db-b", "CREATE ROLE archive_monitor LOGIN;\n" + page.next("sql"))
        site.set_properties(page.next("properties"), home / "backend.properties")
        site.shell(page.next("sh"))
        site.store.start_cli(*site.localized(page.next("sh")).split()[1:])
        wait_until(lambda: is_listening(port))
        assert [line[-3:] for line in site.shell(page.next("sh")).splitlines()] == ["1.0"] * 5
        assert 'operation="nightly"' in site.shell("curl --silent http://127.0.0.1:3002/metrics")
        site.shell(page.next("sh"))
        (prometheus / "prometheus.yml").write_text(site.localized(page.next("yaml")))
        assert "rules found" in site.shell("promtool check config /etc/prometheus/prometheus.yml")
        site.shell(page.next("sh"))
        site.shell(page.next("sh"))
    assert (site.store.directory / "report.html").exists()
