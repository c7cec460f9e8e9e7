-- name: replication
-- A standby reports a replay position. pg_receivewal and base backups report none, and flush only at the end
-- of a segment. Without pg_monitor the state is null, and then only their names tell them from a standby.
-- A permanent slot stands for its standby while that is away, or has connected and not yet reported.
SELECT {life},
       CASE WHEN pg_is_in_recovery() THEN '' ELSE left(pg_walfile_name(pg_current_wal_lsn()), 8) END,
       CASE WHEN pg_is_in_recovery() THEN 0 ELSE (pg_current_wal_flush_lsn() - '0/0')::bigint END,
       (SELECT json_agg(json_build_array(
                   r.application_name, host(r.client_addr), s.slot_name,
                   CASE WHEN r.pid IS NULL OR r.state IS NOT NULL
                        THEN coalesce(coalesce(r.flush_lsn, s.restart_lsn) - '0/0', 0)::bigint END))
        FROM pg_stat_replication r
        FULL JOIN pg_replication_slots s ON s.active_pid = r.pid
        WHERE NOT pg_is_in_recovery()
          AND s.slot_type IS DISTINCT FROM 'logical'
          AND CASE WHEN r.pid IS NULL THEN NOT s.temporary AND s.restart_lsn IS NOT NULL
                   WHEN r.state IS NULL
                   THEN r.application_name !~ '^(pg_basebackup|pg_receivewal|barman_)'
                        AND (SELECT datid FROM pg_stat_get_activity(r.pid)) IS NULL
                   ELSE r.replay_lsn IS NOT NULL OR (NOT s.temporary AND r.write_lsn IS NULL)
              END)
