-- name: origins
SELECT {shard}, o.id, o.etalon_id::text, coalesce(e.name::text, ''), {record_id}::text,
       {source_system}::text, {external_id}::text,
       coalesce('INACTIVE' IN (e.status::text, {status}::text), false)
FROM ({chosen}) AS o
LEFT JOIN LATERAL (SELECT * FROM {etalons} WHERE id = o.etalon_id LIMIT 1) AS e ON true

-- name: next_origins
SELECT * FROM {origins} WHERE shard = {shard} AND id >= $1::uuid AND etalon_id IS NOT NULL ORDER BY id LIMIT $2::int

-- name: named_origins
SELECT o.*
FROM unnest($1::text::uuid[]) AS wanted(id),
     LATERAL (SELECT * FROM {origins} WHERE shard = {shard} AND id = wanted.id LIMIT 1) AS o
WHERE o.etalon_id IS NOT NULL
