"""The archive database: its schemas, its columns and its partitions."""
