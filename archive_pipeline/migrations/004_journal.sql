-- Format version 4: what `verify` last learnt of each partition of the archive, in both tiers.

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
