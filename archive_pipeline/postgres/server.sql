-- name: replicas
SELECT r.application_name,
       r.pid,
       r.state IS NOT NULL,
       (pg_current_wal_flush_lsn() - '0/0')::bigint,
       (r.replay_lsn - '0/0')::bigint,
       coalesce(extract(epoch FROM r.replay_lag), 0)::float8
FROM pg_stat_replication r
WHERE NOT pg_is_in_recovery()
  AND r.state IS DISTINCT FROM 'backup'
  AND NOT EXISTS (SELECT FROM pg_replication_slots s WHERE s.active_pid = r.pid AND s.slot_type = 'logical')

-- name: read_only
SELECT pg_is_in_recovery(), current_setting('default_transaction_read_only')::bool

-- name: life
-- Recovery from a backend's crash keeps the postmaster, but resets the statistics. No setting affects this text.
concat(extract(epoch FROM pg_postmaster_start_time()), '/', extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()))
