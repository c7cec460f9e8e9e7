"""One module for each command. Those that need Dagster or pandas import it when they run."""
