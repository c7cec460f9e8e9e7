-- name: imaged_bytes
SELECT sum(pg_table_size(part))::bigint, sum(pg_indexes_size(part))::bigint
FROM unnest($1::text[]::regclass[]) AS part
WHERE current_setting('full_page_writes')::bool
