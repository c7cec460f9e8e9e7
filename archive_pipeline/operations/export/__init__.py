"""Writes decoded history as tables for analysts. It writes to no database.

`origins.py` lists what to export, `revisions.py` reads each revision once, `rows.py` decodes and compares
them, and `files.py` writes the tables.
"""
