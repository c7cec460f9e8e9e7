-- Format version 5: what the report and the metrics read. Earlier rows have null in each of these columns.

-- `moved` and `bytes` by scope, as a list of [kind, scope, revisions, bytes]. An execution with passes has
-- them in its passes. Those of a freeze, a purge and an expire have 0 for the bytes.
ALTER TABLE {schema}.batch_job_execution ADD COLUMN scopes jsonb;
ALTER TABLE {schema}.batch_pass_execution ADD COLUMN scopes jsonb;

-- The registry that each relation type left when the execution began.
ALTER TABLE {schema}.batch_job_execution ADD COLUMN relation_scopes jsonb;

-- For each cause of a wait, the last heartbeat at which one of the execution's processes waited for it.
ALTER TABLE {schema}.batch_job_execution ADD COLUMN waits jsonb;
