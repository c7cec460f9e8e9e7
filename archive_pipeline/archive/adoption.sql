-- name: addresses
UPDATE {schema}.archive_marker SET store_addresses = $1

-- name: keep_writers_out
LOCK TABLE {table} IN SHARE MODE

-- name: altered_value
SELECT true FROM {table} WHERE {column}::{new}::{old}::text IS DISTINCT FROM {column}::text LIMIT 1

-- name: under_both_names
SELECT coalesce({stored} >> 32, 0), count({old}) > 0, count({new}) > 0,
       bool_or({old}::text IS DISTINCT FROM {new}::text), coalesce(bool_or({old}::text <> {new}::text), false)
FROM {table} v
GROUP BY 1

-- name: new_has_values
SELECT true FROM {table} WHERE {new} IS NOT NULL LIMIT 1

-- name: take_values_of_new
ALTER TABLE {table} ALTER COLUMN {old} TYPE {type} USING coalesce({old}::{type}, {new})

-- name: rename
ALTER TABLE {table} DROP COLUMN IF EXISTS {new};
ALTER TABLE {table} RENAME COLUMN {old} TO {new}

-- name: forget_added
DELETE FROM {schema}.added_column WHERE kind = {kind} AND name IN ({old_name}, {new_name}) RETURNING name, added_at

-- name: record_added
INSERT INTO {schema}.added_column (kind, name, added_at) VALUES ({kind}, {new_name}, $1)
