"""Erasing what was archived of wiped etalons."""
