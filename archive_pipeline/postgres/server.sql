-- name: replicas
-- A replica that has replayed everything has no lag, whatever replay_lag last measured.
SELECT r.application_name,
       r.state IS NOT NULL,
       coalesce(r.sync_state IN ('sync', 'quorum'), false),
       CASE WHEN r.replay_lsn < pg_current_wal_flush_lsn()
            THEN coalesce(extract(epoch FROM r.replay_lag), 0) ELSE 0 END::float8
FROM pg_stat_replication r
WHERE NOT pg_is_in_recovery()
  AND r.state IS DISTINCT FROM 'backup'
  AND NOT EXISTS (SELECT FROM pg_replication_slots s WHERE s.active_pid = r.pid AND s.slot_type = 'logical')

-- name: read_only
SELECT pg_is_in_recovery(), current_setting('default_transaction_read_only')::bool
