"""One module for each command. Those that need Dagster import it when they run."""
