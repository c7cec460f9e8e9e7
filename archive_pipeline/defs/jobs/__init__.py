"""Dagster's jobs."""
