"""The login that docs/monitoring.md creates."""

from archive_pipeline_tests.docs.following import block_with


def create_the_login_for_monitoring(site):
    site.sql("db-a", block_with("docs/monitoring.md", "CREATE ROLE archive_monitor"))
    site.sql("db-b", "CREATE ROLE archive_monitor LOGIN;")
    site.sql("db-b", block_with("docs/monitoring.md", "FROM pg_tables"))
