"""The archive operation. Dagster makes a step of its plan, of each pass, and of its end."""
