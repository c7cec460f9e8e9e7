-- name: shard_count
SELECT shards_number FROM {}

-- name: schemas_with
SELECT n.nspname::text
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relname = ANY($1::name[]) AND c.relkind IN ('p', 'r')
GROUP BY n.nspname
HAVING count(*) = cardinality($1::name[])

-- name: local_partitions
-- Ordinary tables that hold exactly one shard. A bound has no column in it, so pg_get_expr is given
-- no table, and waits for no lock.
SELECT parent.relname::text,
       substring(pg_get_expr(part.relpartbound, 0) FROM '^FOR VALUES IN \(''?(\d+)''?\)$')::int,
       part_schema.nspname::text,
       part.relname::text
FROM pg_class parent
JOIN pg_namespace parent_schema ON parent_schema.oid = parent.relnamespace
JOIN pg_inherits i ON i.inhparent = parent.oid
JOIN pg_class part ON part.oid = i.inhrelid AND part.relkind = 'r'
JOIN pg_namespace part_schema ON part_schema.oid = part.relnamespace
WHERE parent_schema.nspname = $1 AND parent.relname = ANY($2::name[])
