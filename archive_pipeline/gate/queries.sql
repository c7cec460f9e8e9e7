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
-- timeline, and the two halves of its position. An archiver that has archived no file lacks all the counted WAL.
-- A lost slot retains nothing, though it may still show a restart_lsn.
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
        FROM pg_replication_slots WHERE restart_lsn IS NOT NULL AND wal_status <> 'lost')
FROM pg_stat_get_archiver() a,
     LATERAL (SELECT (pg_current_wal_lsn() - '0/0')::bigint,
                     pg_size_bytes(current_setting('wal_segment_size')),
                     a.last_archived_wal ~ '^[0-9A-F]+$') AS server(written, segment, is_named)
WHERE NOT pg_is_in_recovery()

-- name: logs_hints
-- With either setting, the first read of a page after its last write puts all of the page into the WAL.
SELECT current_setting('data_checksums') = 'on' OR current_setting('wal_log_hints') = 'on'

-- name: unarchived_files
SELECT count(*) FROM pg_ls_archive_statusdir() WHERE name ~ '^[0-9A-F]+\.ready$'

-- ==== slots.py

-- name: try
-- EXISTS stops at the first lock that it gets.
SELECT CASE WHEN EXISTS (SELECT FROM generate_series(0, {host_limit} - 1) AS n
                         WHERE pg_try_advisory_xact_lock({host}, n))
            THEN EXISTS (SELECT FROM generate_series(0, {cluster_limit} - 1) AS n
                         WHERE pg_try_advisory_xact_lock({cluster}, n))
       END;
SAVEPOINT slot
