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
     LATERAL (SELECT * FROM pg_type WHERE oid = a.atttypid OFFSET 0) t,
     LATERAL (SELECT * FROM pg_type WHERE oid = coalesce(nullif(t.typbasetype, 0), t.oid) OFFSET 0) base
WHERE a.attrelid = (SELECT oid FROM pg_class
                    WHERE relname = $2 AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1))
  AND a.attnum > 0 AND NOT a.attisdropped
ORDER BY a.attnum

-- name: exists
SELECT EXISTS (SELECT FROM pg_class
               WHERE relname = $2 AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1))
