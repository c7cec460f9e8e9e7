"""The archive operation. Dagster runs its plan, each of its passes and its end as separate steps."""
