-- name: addresses
UPDATE {schema}.archive_marker SET store_addresses = $1

-- name: keep_writers_out
LOCK TABLE {table} IN SHARE MODE

-- name: altered_value
SELECT true FROM {table} WHERE {column}::{new}::{old}::text IS DISTINCT FROM {column}::text LIMIT 1

-- name: both_had_values
-- A row can have a value under both names only if the archive had the new column when it got the row.
SELECT true FROM {table}
WHERE {old} IS NOT NULL
  AND archived_at >= coalesce((SELECT added_at FROM {schema}.added_column WHERE kind = {kind} AND name = {new_name}),
                              '-infinity')
LIMIT 1

-- name: new_has_values
SELECT true FROM {table} WHERE {new} IS NOT NULL LIMIT 1

-- name: take_values_of_new
ALTER TABLE {table} ALTER COLUMN {old} TYPE {type} USING coalesce({old}::{type}, {new})

-- name: rename
ALTER TABLE {table} DROP COLUMN IF EXISTS {new};
ALTER TABLE {table} RENAME COLUMN {old} TO {new};
DELETE FROM {schema}.added_column WHERE kind = {kind} AND name = {new_name};
UPDATE {schema}.added_column SET name = {new_name} WHERE kind = {kind} AND name = {old_name}
