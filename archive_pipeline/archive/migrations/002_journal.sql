-- Format version 2: what the journal gains.

-- The name in operations.yaml, for a named operation.
ALTER TABLE {schema}.batch_job_execution ADD COLUMN operation_name text;
