-- ==== disk.py

-- name: total_sizes
SELECT pg_total_relation_size(unnest($1::text[]::regclass[]))

-- name: wal_sizes
SELECT pg_size_bytes(current_setting('max_wal_size')), pg_size_bytes(current_setting('wal_keep_size'))

-- ==== requirements.py

-- name: revoked
-- We take advisory locks by two integers only.
SELECT proname::text, format('GRANT EXECUTE ON FUNCTION %s TO %I;', oid::regprocedure, current_user)
FROM pg_proc
WHERE proacl IS NOT NULL AND pronamespace = 'pg_catalog'::regnamespace
  AND (proname !~ 'advisory' OR pronargs = 2) AND NOT has_function_privilege(oid, 'EXECUTE')
UNION ALL
SELECT name, format('GRANT SELECT ON %I TO %I;', name, current_user)
FROM unnest($1::text[]) AS name
WHERE NOT has_table_privilege(name, 'SELECT')
ORDER BY 1

-- name: others_at_work
-- Whether another process is making the trial of connections, or has a slot.
SELECT NOT pg_try_advisory_xact_lock($1::int, 0)
       OR EXISTS (SELECT FROM pg_locks l JOIN pg_database d ON d.oid = l.database
                  WHERE datname = current_database() AND locktype = 'advisory' AND objsubid = 2
                    AND classid::bigint = $2::bigint)

-- name: synchronous_standbys
-- Without pg_monitor a standby's state is null, and it may be a synchronous one.
SELECT names,
       coalesce(substring(names FROM '(?i)^\s*(?:any|first)?\s*(\d+)\s*\(')::int, 1),
       (SELECT count(pid) FROM pg_stat_replication WHERE sync_state IS DISTINCT FROM 'async')
FROM current_setting('synchronous_standby_names') AS names
WHERE names <> ''

-- name: lock_table
SELECT current_setting('max_locks_per_transaction')::int,
       current_setting('max_connections')::int + current_setting('max_prepared_transactions')::int

-- name: converted
SELECT count(convert(convert_to(content, 'UTF8'), 'UTF8', {encoding}))
FROM ((SELECT ROW({texts})::text FROM {vistory} LIMIT {rows})
      UNION ALL (SELECT o::text FROM {origins} o LIMIT {rows})
      UNION ALL (SELECT name::text FROM {etalons} LIMIT {rows})) AS sample(content)

-- name: obstacles_to_ddl
SELECT 'the event trigger ' || evtname FROM pg_event_trigger WHERE evtenabled <> 'D'
UNION ALL
SELECT 'the setting default_tablespace' WHERE current_setting('default_tablespace') <> ''
UNION ALL
SELECT 'the lack of USAGE on the language plpgsql'
WHERE NOT EXISTS (SELECT FROM pg_language WHERE lanname = 'plpgsql' AND has_language_privilege(oid, 'USAGE'))
