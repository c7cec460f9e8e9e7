"""The forecast: what each `keep` would free, from one read-only pass."""
