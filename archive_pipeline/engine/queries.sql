-- ==== pacing.py

-- name: traffic
-- Autovacuum has no user, and a standby's connection has no database. Without pg_monitor, another user's
-- state_change is null.
WITH others AS MATERIALIZED (
    SELECT pid, datid, state_change FROM pg_stat_get_activity(NULL)
    WHERE usesysid IS NOT NULL AND datid IS NOT NULL AND application_name <> $1
)
SELECT (SELECT json_object_agg(datname, pg_stat_get_db_xact_commit(oid) - pg_stat_get_db_xact_rollback(oid))
        FROM pg_database),
       ARRAY(SELECT l.virtualtransaction FROM others JOIN pg_locks l USING (pid) WHERE l.locktype = 'virtualxid'),
       EXISTS (SELECT FROM others
               WHERE datid = (SELECT oid FROM pg_database WHERE datname = current_database())
                 AND coalesce(state_change > now() - interval '0.1 second', true)),
       EXISTS (SELECT FROM others WHERE state_change > now() - interval '0.01 second'),
       current_setting('track_counts')::bool

-- ==== wal.py

-- name: wal
-- The archiver's statistics outlast a restart, at which its settings may have changed. A file's name is its
-- timeline, and the two halves of its position. With no file at all, it lacks all the WAL that was counted.
SELECT written,
       CASE WHEN current_setting('archive_mode') <> 'off' THEN json_build_object(
           'segment', segment,
           'failure',
           CASE WHEN concat(current_setting('archive_command'), current_setting('archive_library', true)) = ''
                THEN 'archive_mode is on, and there is no archive_command'
                WHEN a.last_failed_time > greatest(a.last_archived_time, pg_postmaster_start_time())
                THEN 'it could not archive ' || a.last_failed_wal END,
           'has_archived', coalesce(a.last_archived_time > pg_postmaster_start_time(), false),
           'is_named', is_named,
           'archived_to',
           CASE WHEN is_named
                THEN (('x' || substr(a.last_archived_wal, 9, 8))::bit(32)::bigint << 32)
                     + (('x' || substr(a.last_archived_wal, 17, 8))::bit(32)::bigint + 1) * segment
                WHEN a.archived_count = 0 THEN written - (SELECT wal_bytes FROM pg_stat_get_wal())::bigint
                ELSE written END,
           'may_list', has_function_privilege('pg_ls_archive_statusdir()', 'EXECUTE')) END,
       (SELECT json_agg(json_build_array(slot_name, slot_type, active, (restart_lsn - '0/0')::bigint,
                                         (coalesce(confirmed_flush_lsn, restart_lsn) - '0/0')::bigint)
                        ORDER BY restart_lsn)
        FROM pg_replication_slots WHERE restart_lsn IS NOT NULL)
FROM pg_stat_get_archiver() a,
     LATERAL (SELECT (pg_current_wal_lsn() - '0/0')::bigint,
                     pg_size_bytes(current_setting('wal_segment_size')),
                     a.last_archived_wal ~ '^[0-9A-F]+$') AS server(written, segment, is_named)
WHERE NOT pg_is_in_recovery()

-- name: logs_hints
-- With either, the first read of a page after its last write puts all of the page into the WAL.
SELECT current_setting('data_checksums') = 'on' OR current_setting('wal_log_hints') = 'on'

-- name: unarchived_files
SELECT count(*) FROM pg_ls_archive_statusdir() WHERE name ~ '^[0-9A-F]+\.ready$'

-- ==== disk.py

-- name: total_sizes
SELECT pg_total_relation_size(unnest($1::text[]::regclass[]))

-- name: wal_sizes
SELECT pg_size_bytes(current_setting('max_wal_size')), pg_size_bytes(current_setting('wal_keep_size'))

-- ==== slots.py

-- name: try
-- EXISTS stops at the first lock that it gets.
SELECT CASE WHEN EXISTS (SELECT FROM generate_series(0, {host_limit} - 1) AS n
                         WHERE pg_try_advisory_xact_lock({host}, n))
            THEN EXISTS (SELECT FROM generate_series(0, {cluster_limit} - 1) AS n
                         WHERE pg_try_advisory_xact_lock({cluster}, n))
       END;
SAVEPOINT slot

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
-- Whether someone else is making this trial, or has a slot.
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
