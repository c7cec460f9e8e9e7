"""SQL on the live database: its layout, its revisions, and our holds in it."""
