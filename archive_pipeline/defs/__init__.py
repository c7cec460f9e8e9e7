"""Dagster: jobs, assets, schedules and sensors. They only wire operations to a run."""
