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
