"""The archive as Dagster's assets and their partitions."""
