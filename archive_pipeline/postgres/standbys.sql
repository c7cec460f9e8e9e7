-- name: replication
-- A standby reports a replay position. pg_receivewal and base backups report none, and flush only at the end
-- of a segment. Before a connection's first report, and without pg_monitor, only its name can tell the two
-- apart, so it counts unless the name is theirs. A permanent slot stands for its standby while that is away.
SELECT {life},
       CASE WHEN pg_is_in_recovery() THEN '' ELSE left(pg_walfile_name(pg_current_wal_lsn()), 8) END,
       CASE WHEN pg_is_in_recovery() THEN 0 ELSE (pg_current_wal_flush_lsn() - '0/0')::bigint END,
       (SELECT json_agg(json_build_array(
                   r.application_name, host(r.client_addr), CASE WHEN NOT s.temporary THEN s.slot_name END,
                   CASE WHEN r.pid IS NULL OR r.state IS NOT NULL
                        THEN coalesce(coalesce(r.flush_lsn, s.restart_lsn) - '0/0', 0)::bigint END,
                   CASE WHEN r.pid IS NULL THEN NOT s.temporary AND s.restart_lsn IS NOT NULL
                        WHEN r.write_lsn IS NOT NULL THEN r.replay_lsn IS NOT NULL
                        ELSE r.application_name !~ '^(pg_basebackup|pg_receivewal|barman_)' END))
        FROM pg_stat_replication r
        FULL JOIN pg_replication_slots s ON s.active_pid = r.pid
        WHERE NOT pg_is_in_recovery()
          AND s.slot_type IS DISTINCT FROM 'logical'
          -- Only a logical connection has a database. One that has not begun to stream may never do so.
          AND (r.pid IS NULL OR (SELECT datid FROM pg_stat_get_activity(r.pid)) IS NULL)
          AND (r.state IS NULL OR r.state NOT IN ('backup', 'startup') OR s.slot_name IS NOT NULL))
