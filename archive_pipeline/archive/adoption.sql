-- name: addresses
UPDATE {schema}.archive_marker SET store_addresses = $1

-- name: keep_writers_out
LOCK TABLE {table} IN SHARE MODE

-- name: altered_value
SELECT true FROM {table} WHERE {column}::{new}::{old}::text IS DISTINCT FROM {column}::text LIMIT 1
