"""The live database: its catalog, its scopes, loading revisions, taking rows out, and holds."""
