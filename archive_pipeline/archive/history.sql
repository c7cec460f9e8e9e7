-- name: has
SELECT true FROM {schema}.archive_history WHERE counter = $1 AND token::text = $2

-- name: last
SELECT counter, token::text, to_char(written_at, 'YYYY-MM-DD HH24:MI:SS "UTC"'), revisions
FROM {schema}.archive_history
WHERE $1::numeric IS NULL OR wal_position - '0/0' < $1
ORDER BY counter DESC
LIMIT 1

-- name: revisions
SELECT coalesce(sum(revisions), 0) FROM {schema}.archived_count

-- name: advance
WITH last AS (SELECT counter, written_at FROM {schema}.archive_history ORDER BY counter DESC LIMIT 1)
INSERT INTO {schema}.archive_history (counter, revisions)
SELECT coalesce((SELECT counter FROM last), 0) + 1, $1
WHERE $2::float8 = 0 OR NOT EXISTS (SELECT FROM last WHERE written_at > now() - make_interval(secs => $2))
