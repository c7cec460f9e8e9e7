-- name: comment
SELECT obj_description(oid, 'pg_namespace') FROM pg_namespace WHERE nspname = $1

-- name: owner
-- We never advise membership of a superuser's role.
SELECT pg_has_role(n.nspowner, 'USAGE'),
       CASE WHEN r.rolsuper THEN format('ALTER SCHEMA %I OWNER TO %I;', n.nspname, current_user)
            ELSE format('GRANT %I TO %I;', r.rolname, current_user) END
FROM pg_namespace n
JOIN pg_roles r ON r.oid = n.nspowner
WHERE n.nspname = $1
