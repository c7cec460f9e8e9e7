"""The cold tier: Parquet files in a directory or on S3. Only this package knows botocore."""
