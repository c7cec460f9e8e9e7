"""An archive partition in both tiers: PostgreSQL and the cold tier's Parquet files."""
