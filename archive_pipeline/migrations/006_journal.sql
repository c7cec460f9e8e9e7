-- Format version 6: a copy of each hold, which outlasts a recovery of live node 0.

-- The columns are those of archive_pipeline.hold. With no archive the table stays empty.
CREATE TABLE {schema}.hold_copy (
    etalon_id uuid PRIMARY KEY,
    kind text NOT NULL,
    name text NOT NULL,
    origin_ids uuid[] NOT NULL,
    held_by text NOT NULL,
    held_at timestamptz NOT NULL,
    reason text,
    format_version integer NOT NULL,
    merged_ids uuid[] NOT NULL
);
