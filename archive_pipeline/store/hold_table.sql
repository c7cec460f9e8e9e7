-- name: create
CREATE TABLE {holds} (
    etalon_id uuid PRIMARY KEY,
    kind text NOT NULL,
    name text NOT NULL,
    -- Every origin that the etalon had whenever it was added. The hold follows them through a merge.
    origin_ids uuid[] NOT NULL,
    held_by text NOT NULL,
    held_at timestamptz NOT NULL DEFAULT now(),
    reason text,
    format_version integer NOT NULL
)

-- name: archiving_users
SELECT DISTINCT r.rolname::text
FROM pg_class c,
     aclexplode(coalesce(c.relacl, acldefault('r', c.relowner))) AS granted
JOIN pg_roles r ON r.oid = granted.grantee
WHERE c.relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1)
  AND c.relname LIKE '%\_vistory%' AND c.relkind IN ('r', 'p')
  AND granted.privilege_type = 'DELETE' AND NOT r.rolsuper AND r.rolname <> current_user
ORDER BY 1

-- name: share
GRANT USAGE ON SCHEMA {schema} TO {user};
GRANT SELECT ON {holds} TO {user}

-- name: add
INSERT INTO {holds} AS old (etalon_id, kind, name, origin_ids, held_by, reason, format_version)
SELECT etalon_id, kind, name, origin_ids, $2, $3, $4
FROM jsonb_to_recordset($1) AS new(etalon_id uuid, kind text, name text, origin_ids uuid[])
ORDER BY etalon_id
ON CONFLICT (etalon_id) DO UPDATE
SET origin_ids = ARRAY(SELECT DISTINCT unnest(old.origin_ids || excluded.origin_ids) ORDER BY 1),
    reason = coalesce(excluded.reason, old.reason),
    format_version = excluded.format_version
RETURNING xmax = 0

-- name: remove
DELETE FROM {holds} WHERE etalon_id = ANY($1::uuid[])

-- name: list
SELECT etalon_id, kind, name, origin_ids, held_by, held_at, reason
FROM {holds}
WHERE $1::uuid[] IS NULL OR etalon_id = ANY($1::uuid[])
ORDER BY held_at, etalon_id
