-- name: exists
SELECT true FROM pg_namespace WHERE nspname = $1

-- name: missing_grant
SELECT CASE WHEN n.oid IS NULL
            THEN format('CREATE SCHEMA %I AUTHORIZATION %I;', wanted, current_user)
            ELSE format('GRANT USAGE, CREATE ON SCHEMA %I TO %I;', wanted, current_user) END
FROM (SELECT $1::text) AS schema(wanted)
LEFT JOIN pg_namespace n ON n.nspname = wanted
WHERE NOT coalesce(has_schema_privilege(n.oid, 'CREATE') AND has_schema_privilege(n.oid, 'USAGE'),
                   has_database_privilege(current_database(), 'CREATE'))
