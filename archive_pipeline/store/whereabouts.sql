-- name: origins
SELECT {shard}, wanted.id, o.etalon_id
FROM unnest($1::text::uuid[]) AS wanted(id)
LEFT JOIN LATERAL (SELECT etalon_id FROM {origins} WHERE shard = {shard} AND id = wanted.id LIMIT 1) AS o ON true
WHERE o.etalon_id IS NOT NULL
   OR (SELECT true FROM {vistory} WHERE origin_id = wanted.id LIMIT 1)

-- name: etalons
SELECT {shard}, e.id, coalesce(e.name::text, ''), e.status::text, {leaves}::uuid,
       ARRAY(SELECT id FROM {origins} WHERE etalon_id = e.id),
       array_remove(ARRAY(SELECT {initial_owner}::uuid FROM {origins} o WHERE etalon_id = e.id), NULL)
FROM unnest($1::text::uuid[]) AS wanted(id),
     LATERAL (SELECT * FROM {etalons} WHERE id = wanted.id OFFSET 0) AS e

-- name: merged_into
SELECT DISTINCT {initial_owner}::uuid, etalon_id FROM {origins} o WHERE {initial_owner}::uuid = ANY($1::uuid[])

-- name: any_origin
SELECT true FROM {origins} WHERE shard = {shard} LIMIT 1
