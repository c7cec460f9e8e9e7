-- Format version 3: the mark from which the next pass finds what has changed. Only the latest pass of each
-- selection and rule has one.

ALTER TABLE {schema}.batch_pass_execution ADD COLUMN mark_key text;
ALTER TABLE {schema}.batch_pass_execution ADD COLUMN mark jsonb;
-- The ids of the etalons that must be judged again even if nothing writes to them, 16 bytes each.
ALTER TABLE {schema}.batch_pass_execution ADD COLUMN due_etalons bytea;
CREATE INDEX ON {schema}.batch_pass_execution (kind, shard, mark_key) WHERE mark_key IS NOT NULL;
