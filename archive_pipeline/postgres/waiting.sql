-- name: holders
SELECT DISTINCT virtualtransaction, pid
FROM pg_locks
WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND ((locktype = 'relation' AND mode = 'RowExclusiveLock' AND relation = ANY($1::text[]::regclass[]))
       OR (locktype = 'advisory' AND granted AND objsubid = 2 AND classid::bigint = ANY($2::bigint[])))
