-- name: holders
SELECT DISTINCT virtualtransaction, pid
FROM pg_locks
WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND ((locktype = 'relation' AND mode = 'RowExclusiveLock' AND relation = ANY($1::text[]::regclass[]))
       OR (locktype = 'advisory' AND granted AND objsubid = 2 AND classid::bigint = ANY($2::bigint[])))

-- name: open
-- A transaction that has only read shows no xid or xmin, but it holds the lock on its own virtual id.
-- Autovacuum has no user. Our name would not do to tell ours: PgBouncer passes it on to clients that set none.
WITH locks AS MATERIALIZED (SELECT * FROM pg_locks)
SELECT concat(l.virtualtransaction, '/', l.pid), l.pid
FROM locks l
JOIN pg_stat_activity a USING (pid)
WHERE l.locktype = 'virtualxid' AND l.virtualxid = l.virtualtransaction AND l.pid <> pg_backend_pid()
  AND a.datname = current_database() AND a.usesysid IS NOT NULL
  AND NOT coalesce(a.state = 'active' AND a.query LIKE 'VACUUM %', false)
  AND l.virtualtransaction NOT IN (
      SELECT virtualtransaction FROM locks WHERE locktype = 'advisory' AND objsubid = 2 AND classid::bigint = $1)

-- name: prepared
SELECT transaction::text, NULL::int FROM pg_prepared_xacts WHERE database = current_database()
