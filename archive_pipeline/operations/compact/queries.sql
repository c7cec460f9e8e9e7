-- ==== compact.py

-- name: owner
SELECT pg_has_role(relowner, 'USAGE'), relowner::regrole::text FROM pg_class WHERE oid = $1::text::regclass

-- ==== rows.py

-- name: update_hazards
-- The server's own triggers are those of keys, which change nothing while the key stays the same.
WITH guarded AS (SELECT pg_partition_ancestors($1::text::regclass)::oid AS oid)
SELECT 'the update trigger ' || quote_ident(tgname)
FROM pg_trigger
WHERE tgrelid IN (SELECT oid FROM guarded) AND tgtype & 16 <> 0 AND tgenabled <> 'D'
  AND NOT (tgisinternal AND tgfoid IN (SELECT oid FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace))
UNION
SELECT 'the update rule ' || quote_ident(rulename)
FROM pg_rewrite
WHERE ev_class IN (SELECT oid FROM guarded) AND ev_type = '2' AND ev_enabled <> 'D'
UNION
SELECT 'the NOT VALID constraint ' || quote_ident(conname)
FROM pg_constraint
WHERE conrelid = $1::text::regclass AND contype = 'c' AND NOT convalidated
ORDER BY 1

-- name: assignable
-- An identity column may be one that only takes DEFAULT, which would give it a new number.
SELECT a.attname::text, t.typcategory = 'A', a.attstorage <> 'p', a.attgenerated <> '',
       t.oid IN ('bytea'::regtype, 'text'::regtype, 'varchar'::regtype)
FROM pg_attribute a
JOIN pg_type t ON t.oid = a.atttypid
WHERE a.attrelid = $1::text::regclass AND a.attnum > 0 AND NOT a.attisdropped AND a.attidentity = ''
ORDER BY a.attnum

-- name: toast_target
-- Any row may still have a dropped column's value in TOAST, which no query can measure. An update removes it.
SELECT CASE WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attisdropped AND attlen = -1) THEN 0
            ELSE least(2032, (SELECT option_value::int FROM pg_options_to_table(reloptions)
                              WHERE option_name = 'toast_tuple_target')) END
FROM pg_class c
WHERE oid = $1::text::regclass

-- name: rows_on_pages
SELECT ctid::text, {width}, {unpacked}
FROM {vistory} v
WHERE ctid >= $1::text::tid AND ctid < $2::text::tid AND {width} > $3::int
ORDER BY v.ctid

-- name: lock
SELECT ctid::text, {generated} FROM {vistory} v WHERE ctid = ANY($1::text[]::tid[]) FOR UPDATE SKIP LOCKED

-- name: update
UPDATE {vistory} v SET {assignments} WHERE ctid = ANY($1::text[]::tid[]) RETURNING ctid::text, {generated}

-- ==== indexes.py

-- name: indexes
-- A name in pg_toast can't be spelled without USAGE on that schema.
-- REINDEX CONCURRENTLY can't do an exclusion constraint's index, and gives its copies these names.
SELECT n.nspname::text, c.relname::text, pg_relation_size(c.oid), i.indrelid <> t.oid, NOT i.indisvalid
FROM pg_class t
JOIN pg_index i ON i.indrelid IN (t.oid, t.reltoastrelid)
JOIN pg_class c ON c.oid = i.indexrelid
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE t.oid = $1::text::regclass AND has_schema_privilege(n.oid, 'USAGE') AND NOT i.indisexclusion
  AND (i.indisvalid OR c.relname ~ '_cc(new|old)[0-9]*$')
ORDER BY c.relname

-- ==== obstacles.py

-- name: next_xid
-- A snapshot's xmax would not do: the newest transactions in progress are beyond it.
SELECT xid(pg_current_xact_id())::text

-- name: older_than
-- Whoever keeps a vacuum from removing what was deleted before $1, the oldest first. Any user sees these columns. A
-- writer in another database counts too, as it holds back every snapshot that is taken in this one.
SELECT who, xid::text, false
FROM (
    SELECT 'the transaction of process ' || pid, backend_xid, 0
    FROM pg_stat_activity
    UNION ALL
    SELECT 'the prepared transaction ' || quote_literal(gid), transaction, 0
    FROM pg_prepared_xacts
    UNION ALL
    SELECT CASE WHEN datid IS NULL THEN 'the feedback of the standby that is served by process '
                ELSE 'the snapshot of process ' END || pid, backend_xmin, 1
    FROM pg_stat_activity
    WHERE coalesce(datname = current_database(), true) AND pid <> pg_backend_pid()
      AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
    UNION ALL
    SELECT 'the replication slot ' || quote_literal(slot_name), xmin, 1
    FROM pg_replication_slots
    -- A lost slot still shows its xmin, which no vacuum respects.
    WHERE wal_status IS DISTINCT FROM 'lost'
) AS holder(who, xid, rank)
WHERE age(xid) > age($1::text::xid)
ORDER BY age(xid) DESC, rank

-- name: lock_holders
SELECT DISTINCT coalesce('the transaction of process ' || l.pid, 'a prepared transaction'), l.virtualtransaction,
       coalesce(l.pid IN (SELECT pid FROM pg_stat_progress_vacuum
                          UNION ALL SELECT pid FROM pg_stat_progress_analyze
                          UNION ALL SELECT pid FROM pg_stat_progress_create_index), false)
FROM pg_class c
JOIN pg_locks l ON l.relation IN (c.oid, c.reltoastrelid)
WHERE c.oid = $1::text::regclass AND l.granted AND l.pid IS DISTINCT FROM pg_backend_pid()
  AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND l.mode <> 'SIReadLock'
ORDER BY 1

-- name: never_truncates
SELECT coalesce(current_setting('old_snapshot_threshold', true), '-1') <> '-1'
