-- name: create_table
CREATE TABLE {table} (
    {columns},
    archived_at timestamptz NOT NULL DEFAULT now(),
    archive_operation_id text NOT NULL,
    etalon_id uuid NOT NULL,
    etalon_name text NOT NULL,
    archive_checksum bigint
) PARTITION BY LIST (shard)

-- name: create_partition
CREATE TABLE {partition} PARTITION OF {table} (UNIQUE (origin_id, revision, id)) FOR VALUES IN ({shard})

-- name: add_column
ALTER TABLE {table} ADD COLUMN {column} {type};
INSERT INTO {schema}.added_column (kind, name) VALUES ({kind}, {name})
ON CONFLICT (kind, name) DO UPDATE SET added_at = excluded.added_at

-- name: retype_column
ALTER TABLE {table} ALTER COLUMN {column} TYPE {type} USING {column}::{type}

-- name: no_statistics
-- The planner's statistics quote values, and would keep them after a purge.
ALTER TABLE {table} ALTER COLUMN {column} SET STATISTICS 0
