from archive_pipeline_tests.settings.conftest import properties  # noqa: F401
