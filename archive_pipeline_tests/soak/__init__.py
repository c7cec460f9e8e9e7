"""Random faults against archive, restore, purge and holds, while the platform writes."""
