-- ==== locks.py

-- name: holders
SELECT DISTINCT virtualtransaction, pid
FROM pg_locks
WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND ((locktype = 'relation' AND mode = 'RowExclusiveLock' AND relation = ANY($1::text[]::regclass[]))
       OR (locktype = 'advisory' AND granted AND objsubid = 2 AND classid::bigint = ANY($2::bigint[])))

-- name: open
-- A transaction that has only read shows no xid or xmin, but it holds the lock on its own virtual id. Autovacuum has
-- no user. We tell our slots by their lock, since PgBouncer passes our application_name on to clients that set none.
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

-- ==== watchdog.py

-- name: waiting_for_us
-- Our own operations take turns through advisory and row locks, and that is no reason to end one.
SELECT ours, min(l.pid)
FROM pg_locks l, unnest(pg_blocking_pids(l.pid)) AS ours
WHERE NOT l.granted AND l.locktype <> 'advisory'
  AND l.waitstart < clock_timestamp() - $2::float8 * interval '1 second'
  AND ours = ANY($1::int[])
  AND (l.locktype = 'relation' OR (SELECT application_name FROM pg_stat_get_activity(l.pid)) <> $3)
GROUP BY ours

-- ==== catalog.py

-- name: columns
SELECT a.attname::text,
       format_type(a.atttypid, a.atttypmod),
       CASE WHEN base.typnamespace = 'pg_catalog'::regnamespace
            THEN format_type(base.oid, greatest(a.atttypmod, t.typtypmod))
            ELSE 'text' END,
       base.typnamespace = 'pg_catalog'::regnamespace OR base.typtype = 'e',
       a.attlen::int,
       a.attgenerated <> ''
FROM pg_attribute a,
     LATERAL (SELECT oid, typbasetype, typtypmod FROM pg_type WHERE oid = a.atttypid OFFSET 0) t,
     LATERAL (SELECT oid, typnamespace, typtype FROM pg_type
              WHERE oid = coalesce(nullif(t.typbasetype, 0), t.oid) OFFSET 0) base
WHERE a.attrelid = (SELECT oid FROM pg_class
                    WHERE relname = $2 AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1))
  AND a.attnum > 0 AND NOT a.attisdropped
ORDER BY a.attnum

-- name: exists
SELECT EXISTS (SELECT FROM pg_class
               WHERE relname = $2 AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1))

-- name: missing
-- We need UPDATE only to lock rows, and for that any one column will do.
SELECT quote_ident(current_user), quote_ident(n.nspname), c.relname::text, string_agg(privilege, ', ')
FROM unnest($1::text[], $2::text[]) AS wanted(schema_name, table_name)
JOIN pg_namespace n ON n.nspname = wanted.schema_name
JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = wanted.table_name
CROSS JOIN unnest($3::text[]) AS privilege
WHERE NOT has_schema_privilege(n.oid, 'USAGE')
   OR NOT CASE privilege WHEN 'UPDATE' THEN has_any_column_privilege(c.oid, privilege)
                         ELSE has_table_privilege(c.oid, privilege) END
GROUP BY n.nspname, c.relname
ORDER BY n.nspname, c.relname

-- name: under_row_security
SELECT quote_ident(current_user), n.nspname || '.' || c.relname
FROM unnest($1::text[], $2::text[]) AS wanted(schema_name, table_name)
JOIN pg_namespace n ON n.nspname = wanted.schema_name
JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = wanted.table_name
WHERE row_security_active(c.oid)
ORDER BY n.nspname, c.relname

-- name: schema_exists
SELECT true FROM pg_namespace WHERE nspname = $1

-- name: missing_grant
SELECT CASE WHEN n.oid IS NULL
            THEN format('CREATE SCHEMA %I AUTHORIZATION %I;', wanted, current_user)
            ELSE format('GRANT USAGE, CREATE ON SCHEMA %I TO %I;', wanted, current_user) END
FROM (SELECT $1::text) AS schema(wanted)
LEFT JOIN pg_namespace n ON n.nspname = wanted
WHERE NOT coalesce(has_schema_privilege(n.oid, 'CREATE') AND has_schema_privilege(n.oid, 'USAGE'),
                   has_database_privilege(current_database(), 'CREATE'))

-- ==== server.py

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

-- name: epoch
-- Recovery from a backend's crash keeps the postmaster, but resets the statistics. No setting affects this text.
concat(extract(epoch FROM pg_postmaster_start_time()), '/', extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()))

-- name: replication
-- A standby reports a replay position. pg_receivewal and base backups report none, and flush only at the end
-- of a segment. Before a connection's first report, and without pg_monitor, only its name can tell the two
-- apart, so it counts unless the name is theirs. A permanent slot stands for its standby while that is away,
-- unless it is lost: a lost slot may still show a restart_lsn, but keeps no WAL for a standby to come back to.
-- On PostgreSQL 16 and 17 a standby can stream through an invalidated slot, which is lost again as soon as the
-- standby leaves. So that standby counts as having no slot, and we remember it ourselves. Meanwhile the slot is
-- shown as unreserved, although it is not beyond max_slot_wal_keep_size as a valid unreserved slot is.
SELECT {epoch},
       CASE WHEN pg_is_in_recovery() THEN '' ELSE left(pg_walfile_name(pg_current_wal_lsn()), 8) END,
       CASE WHEN pg_is_in_recovery() THEN 0 ELSE (pg_current_wal_flush_lsn() - '0/0')::bigint END,
       (SELECT json_agg(json_build_array(
                   r.application_name, host(r.client_addr),
                   CASE WHEN r.replay_lsn IS NOT NULL AND s.wal_status = 'unreserved'
                             AND coalesce(s.safe_wal_size > 0, true) THEN NULL
                        WHEN NOT s.temporary THEN s.slot_name END,
                   CASE WHEN r.pid IS NULL OR r.state IS NOT NULL
                        THEN coalesce(coalesce(r.flush_lsn, s.restart_lsn) - '0/0', 0)::bigint END,
                   r.replay_lsn IS NOT NULL,
                   CASE WHEN r.pid IS NULL THEN NOT s.temporary AND s.restart_lsn IS NOT NULL AND s.wal_status <> 'lost'
                        WHEN r.write_lsn IS NOT NULL THEN r.replay_lsn IS NOT NULL
                        ELSE r.application_name !~ '^(pg_basebackup|pg_receivewal|barman_)' END))
        FROM pg_stat_replication r
        FULL JOIN pg_replication_slots s ON s.active_pid = r.pid
        WHERE NOT pg_is_in_recovery()
          AND s.slot_type IS DISTINCT FROM 'logical'
          -- Only a logical connection has a database. One that has not begun to stream may never do so.
          AND (r.pid IS NULL OR (SELECT datid FROM pg_stat_get_activity(r.pid)) IS NULL)
          AND (r.state IS NULL OR r.state NOT IN ('backup', 'startup') OR s.slot_name IS NOT NULL))

-- name: lost_slots
SELECT slot_name::text, slot_type = 'physical' FROM pg_replication_slots WHERE wal_status = 'lost' ORDER BY 1

-- ==== publications.py

-- name: any_publication
SELECT true FROM pg_publication LIMIT 1

-- name: published_schemas
SELECT pnpubid, pnnspid FROM pg_publication_namespace

-- name: no_published_schemas
SELECT NULL::oid, NULL::oid WHERE false

-- name: add_to_comment
BEGIN EXECUTE format('COMMENT ON PUBLICATION %I IS %L', pubname,
concat_ws(' ', obj_description(oid, 'pg_publication'), {facts})) FROM pg_publication WHERE pubname = {name}; END

-- name: of_new_partitions
SELECT pubname::text, coalesce(obj_description(p.oid, 'pg_publication'), '')
FROM pg_publication p
JOIN pg_publication_rel ON prpubid = p.oid
JOIN pg_class c ON c.oid = prrelid
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE nspname = $1::text AND relname = $2::text
ORDER BY 1

-- name: of_new_tables
SELECT p.pubname::text, coalesce(obj_description(p.oid, 'pg_publication'), '')
FROM pg_publication p
WHERE p.puballtables OR (p.oid, (SELECT oid FROM pg_namespace WHERE nspname = $1)) IN ({schemas})
ORDER BY 1

-- name: identity_columns
-- The replica identity's columns of `{table}`. With FULL they are all of its columns. Null means no identity.
SELECT array_agg(a.attname::text ORDER BY a.attnum)
FROM pg_attribute a
WHERE a.attrelid = {table}.oid AND a.attnum > 0 AND NOT a.attisdropped
  AND ({table}.relreplident = 'f' OR EXISTS (
      SELECT FROM pg_index i
      WHERE i.indrelid = {table}.oid AND i.indisvalid AND i.indimmediate
        AND a.attnum = ANY(i.indkey[0:i.indnkeyatts - 1])
        AND CASE {table}.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END))

-- name: published
-- It reads only the catalog, so it waits for no table's lock, as pg_publication_tables can.
-- The entry is read as JSON because PostgreSQL 14 has no column lists and no row filters.
SELECT p.pubname::text, coalesce(obj_description(p.oid, 'pg_publication'), ''),
       n.nspname::text, leaf.oid::regclass::text, sent.oid::regclass::text,
       p.pubinsert, p.pubupdate, p.pubdelete,
       leaf.relreplident = 'f', ({of_leaf}), ({of_sent}),
       (SELECT array_agg(attname::text) FROM pg_attribute
        WHERE attrelid = sent.oid
          AND attnum::text IN (SELECT (regexp_matches(entry.fields ->> 'prattrs', '\d+', 'g'))[1])),
       ARRAY(SELECT attname::text FROM pg_attribute
             WHERE attrelid = sent.oid
               AND attnum::text IN (SELECT (regexp_matches(entry.fields ->> 'prqual', ':varattno (\d+)', 'g'))[1])),
       (SELECT quote_ident(c.relname)
        FROM pg_index i
        JOIN pg_class c ON c.oid = i.indexrelid
        WHERE i.indrelid = leaf.oid AND i.indisunique AND i.indisvalid AND i.indimmediate
          AND i.indpred IS NULL AND i.indexprs IS NULL
          AND NOT EXISTS (SELECT FROM pg_attribute
                          WHERE attrelid = leaf.oid AND attnum = ANY(i.indkey[0:i.indnkeyatts - 1]) AND NOT attnotnull)
        ORDER BY i.indisprimary DESC, c.relname
        LIMIT 1),
       EXISTS (SELECT FROM pg_attribute a
               JOIN pg_type t ON t.oid = a.atttypid
               JOIN pg_type within ON within.oid IN (t.oid, t.typbasetype, t.typelem)
               WHERE a.attrelid = leaf.oid AND a.attnum > 0 AND NOT a.attisdropped
                 AND (within.typname IN ('json', 'jsonpath', 'xml') OR within.typcategory = 'G'))
FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS wanted(schema_name, table_name, number)
JOIN pg_namespace n ON n.nspname = wanted.schema_name::name
JOIN pg_class leaf ON leaf.relnamespace = n.oid AND leaf.relname = wanted.table_name::name AND leaf.relkind = 'r'
CROSS JOIN pg_publication p
JOIN LATERAL (
    -- The topmost ancestor, or the table itself, through which the publication includes this table.
    SELECT c.oid
    FROM (SELECT leaf.oid, 0 UNION ALL SELECT * FROM pg_partition_ancestors(leaf.oid) WITH ORDINALITY) AS up(oid, height)
    JOIN pg_class c USING (oid)
    WHERE p.puballtables
       OR EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = c.oid)
       OR (p.oid, c.relnamespace) IN ({schemas})
    ORDER BY up.height DESC
    LIMIT 1
) AS member ON true
JOIN pg_class sent ON sent.oid = CASE WHEN p.pubviaroot THEN member.oid ELSE leaf.oid END
LEFT JOIN LATERAL (SELECT to_jsonb(r) FROM pg_publication_rel r
                   WHERE prpubid = p.oid AND prrelid = sent.oid) AS entry(fields) ON true
ORDER BY p.pubname, wanted.number
