-- Format version 5: what the journal gains over version 1. Earlier rows have null in each new column.

ALTER TABLE {schema}.batch_job_execution
    -- The name in operations.yaml, for a named operation.
    ADD COLUMN operation_name text,
    -- `moved` and `bytes` by scope, as a list of [kind, scope, revisions, bytes]. An execution with passes has
    -- them in its passes. A freeze, a purge and an expire record 0 for the bytes.
    ADD COLUMN scopes jsonb,
    -- The registry that each relation type left when the execution began.
    ADD COLUMN relation_scopes jsonb,
    -- For each cause of a wait, the last heartbeat at which one of the execution's processes waited for it.
    ADD COLUMN waits jsonb;

ALTER TABLE {schema}.batch_pass_execution
    -- The pass began after this lsn: the lowest bigint, unless it continued an earlier execution.
    ADD COLUMN after_lsn bigint,
    -- The registries or classifiers that the shard had, and that the pass did not select.
    ADD COLUMN skipped_scopes text[],
    -- The next pass finds what has changed from the mark. Only the latest pass of each selection and rule has one.
    ADD COLUMN mark_key text,
    ADD COLUMN mark jsonb,
    -- The ids of the etalons that must be judged again even if nothing writes to them, 16 bytes each.
    ADD COLUMN due_etalons bytea,
    ADD COLUMN scopes jsonb;
CREATE INDEX ON {schema}.batch_pass_execution (kind, shard, mark_key) WHERE mark_key IS NOT NULL;

-- What `verify` last learnt of each partition of the archive, in both tiers.
CREATE TABLE {schema}.verified_partition (
    kind text NOT NULL,
    shard integer NOT NULL,
    -- The latest execution that had something to record here, and when it reached the partition.
    job_execution_id bigint NOT NULL,
    examined_at timestamptz NOT NULL,
    -- When the latest verification began that went through the whole partition and found no fault.
    verified_at timestamptz,
    -- The faults found since then.
    faults bigint NOT NULL,
    -- Set if the partition had all of a verification's time, which was so long, and needed more.
    needs_over_seconds double precision,
    PRIMARY KEY (kind, shard)
);
