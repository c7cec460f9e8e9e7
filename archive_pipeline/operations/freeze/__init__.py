"""Moving old archived revisions out of PostgreSQL, into Parquet files in the cold tier."""
