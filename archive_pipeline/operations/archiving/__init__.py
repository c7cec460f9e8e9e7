"""The archive operation: plan → block → verdict → move → report.

`start` plans it, a `Crew` runs each pass, and `finish` reports. Dagster makes a step of each.
"""
