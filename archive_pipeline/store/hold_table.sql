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

-- name: add_merged_ids
-- Format version 2: the other etalons that have been seen to be one with it. A wipe erases that from the store.
ALTER TABLE {holds} ADD COLUMN merged_ids uuid[] NOT NULL DEFAULT ARRAY[]::uuid[]

-- name: may_widen
-- Whether we own it, and so may migrate it, and whether we may update it.
SELECT pg_has_role(relowner, 'USAGE'), has_table_privilege(oid, 'UPDATE'), relowner::regrole::text
FROM pg_class WHERE oid = $1::text::regclass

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
INSERT INTO {holds} AS old (etalon_id, kind, name, origin_ids, merged_ids, held_by, reason, format_version)
SELECT etalon_id, kind, name, origin_ids, merged_ids, $2, $3, $4
FROM jsonb_to_recordset($1) AS new(etalon_id uuid, kind text, name text, origin_ids uuid[], merged_ids uuid[])
ORDER BY etalon_id
ON CONFLICT (etalon_id) DO UPDATE
SET origin_ids = ARRAY(SELECT DISTINCT unnest(old.origin_ids || excluded.origin_ids) ORDER BY 1),
    merged_ids = ARRAY(SELECT DISTINCT unnest(old.merged_ids || excluded.merged_ids) ORDER BY 1),
    reason = coalesce(excluded.reason, old.reason),
    format_version = excluded.format_version
RETURNING xmax = 0

-- name: widen
UPDATE {holds} AS old
SET origin_ids = ARRAY(SELECT DISTINCT unnest(old.origin_ids || new.origin_ids) ORDER BY 1),
    merged_ids = ARRAY(SELECT DISTINCT unnest(old.merged_ids || new.merged_ids) ORDER BY 1),
    format_version = $2
FROM jsonb_to_recordset($1) AS new(etalon_id uuid, origin_ids uuid[], merged_ids uuid[])
WHERE old.etalon_id = new.etalon_id

-- name: remove
DELETE FROM {holds} WHERE etalon_id = ANY($1::uuid[])

-- name: list
SELECT etalon_id, kind, name, origin_ids, held_by, held_at, reason, {merged_ids}
FROM {holds}
WHERE $1::uuid[] IS NULL OR etalon_id = ANY($1::uuid[])
ORDER BY held_at, etalon_id
