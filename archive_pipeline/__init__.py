"""Moves obsolete Universe MDM revisions out of the live store while the platform runs."""
