"""The commands, in groups. Those that need Dagster import it when they run."""
