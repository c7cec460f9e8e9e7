-- name: lock_to_write
LOCK TABLE {vistory} IN ROW EXCLUSIVE MODE

-- name: delete_hazards
-- A foreign key to a table shows as an internal delete trigger on it.
WITH guarded AS (
    SELECT ARRAY(SELECT pg_partition_ancestors(part)::oid FROM unnest($1::text[]::regclass[]) AS part) AS oids
)
SELECT CASE WHEN t.tgisinternal AND t.tgconstrrelid <> 0
            THEN 'a foreign key to it, from ' || t.tgconstrrelid::regclass::text
            ELSE 'the delete trigger ' || t.tgname END
FROM pg_trigger t
WHERE t.tgrelid = ANY((SELECT oids FROM guarded)::oid[]) AND t.tgtype & 8 <> 0
UNION
SELECT 'the delete rule ' || r.rulename
FROM pg_rewrite r
WHERE r.ev_class = ANY((SELECT oids FROM guarded)::oid[]) AND r.ev_type = '4'

-- name: publications
SELECT DISTINCT p.pubname::text
FROM pg_publication p
JOIN pg_publication_tables t USING (pubname)
JOIN pg_namespace n ON n.nspname = t.schemaname
JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = t.tablename
WHERE p.pubdelete
  AND c.oid IN (SELECT pg_partition_ancestors(part)::oid FROM unnest($1::text[]::regclass[]) AS part)

-- name: missing_indexes
SELECT wanted.part::text, wanted.column_name
FROM unnest($1::text[]::regclass[], $2::text[]) AS wanted(part, column_name)
WHERE NOT EXISTS (
    SELECT FROM pg_index i
    JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum IN (i.indkey[0], i.indkey[1])
    WHERE i.indrelid = wanted.part AND i.indisvalid AND a.attname = wanted.column_name
)
