"""The archive database: its schemas, its tables and the journal."""
