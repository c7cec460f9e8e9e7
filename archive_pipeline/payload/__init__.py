"""Decoding and comparing the attributes in a revision's payload. Nothing here reads a database."""
