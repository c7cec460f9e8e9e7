"""Measurements, run with `make bench`. docs/performance.md has the method and the figures."""
