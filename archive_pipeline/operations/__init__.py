"""What users ask for: archive, restore, verify, purge, forecast and compact. No Dagster here."""
