-- Format version 2: what the journal gains. The rows of version 1 have null in each of these columns.

-- The name in operations.yaml, for a named operation.
ALTER TABLE {schema}.batch_job_execution ADD COLUMN operation_name text;

-- The pass began after this lsn: the lowest bigint, unless it went on from an earlier execution.
ALTER TABLE {schema}.batch_pass_execution ADD COLUMN after_lsn bigint;
-- The registries or classifiers that the shard had, and that the pass did not select.
ALTER TABLE {schema}.batch_pass_execution ADD COLUMN skipped_scopes text[];
