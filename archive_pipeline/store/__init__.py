"""The live database: its catalog, its scopes, loading a block, taking rows out, and holds."""
