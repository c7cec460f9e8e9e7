-- name: tables
SELECT c.relname::text
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = $1 AND c.relkind IN ('r', 'p', 'f', 'v', 'm')

-- name: same_access
-- The statements that give new tables the owner and the grants of archived_count.
WITH model AS (
    SELECT c.relowner, c.relacl
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = $1::text AND c.relname = 'archived_count'
)
SELECT format('GRANT %s ON %I.%I TO %s', granted.privilege_type, $1::text, name,
              CASE granted.grantee WHEN 0 THEN 'PUBLIC' ELSE granted.grantee::regrole::text END)
FROM model, aclexplode(relacl) AS granted, unnest($2::text[]) AS name
UNION ALL
SELECT format('ALTER TABLE %I.%I OWNER TO %s', $1::text, name, relowner::regrole)
FROM model, unnest($2::text[]) AS name

-- name: set_version
UPDATE {schema}.archive_marker SET format_version = $1

-- name: other_owners
SELECT DISTINCT c.relowner::regrole::text
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = $1 AND c.relkind IN ('r', 'p') AND NOT pg_has_role(c.relowner, 'USAGE')
  AND c.relname ~ '^(archive_marker|archived_count|batch_\w+_execution|\w+_vistory(_p\d+)?)$'
