-- name: conditions
SELECT (SELECT extversion FROM pg_extension WHERE extname = 'pg_repack'),
       current_setting('is_superuser')::bool,
       pg_backend_pid(),
       EXISTS (SELECT FROM pg_index i
               WHERE i.indrelid = $1::text::regclass
                 AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND 0 <> ALL(i.indkey)
                 AND NOT EXISTS (SELECT FROM pg_attribute a
                                 WHERE a.attrelid = i.indrelid AND a.attnum = ANY(i.indkey) AND NOT a.attnotnull)),
       EXISTS (SELECT FROM pg_index WHERE indrelid = $1::text::regclass AND NOT indisvalid)

-- name: has_trigger
SELECT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = $1::text::regclass AND tgname = 'repack_trigger')

-- name: is_over
-- The lock that pg_repack holds on a table for as long as it works there.
SELECT pg_try_advisory_xact_lock(16185446, ($1::text::regclass::oid::bigint - 2147483648)::int)

-- name: clean_up
SELECT repack.repack_drop({table}::regclass, 4)
