-- name: first_etalons
-- The order keeps the planner to the index on lsn, whatever others begin with the shard.
SELECT name, lsn,
       (SELECT {source} FROM {etalons} e WHERE e.shard = {shard} AND e.lsn >= first.lsn ORDER BY e.lsn LIMIT 1)
FROM (SELECT name::text, min(lsn) AS lsn FROM {etalons} WHERE name IS NOT NULL GROUP BY name) AS first

-- name: sources
SELECT lsn, etalon_id_from
FROM {etalons}
WHERE shard = {shard} AND name::text = $1 AND lsn > $2::bigint
ORDER BY lsn
LIMIT $3::bigint

-- name: registries
SELECT wanted.id, e.name::text
FROM unnest($1::uuid[]) AS wanted(id), LATERAL (SELECT name FROM {etalons} WHERE id = wanted.id OFFSET 0) AS e
