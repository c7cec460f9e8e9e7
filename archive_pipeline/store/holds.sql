-- name: version
SELECT max(format_version) FROM {holds}

-- name: held_ids
SELECT ARRAY(SELECT etalon_id FROM {holds}), ARRAY(SELECT unnest(origin_ids) FROM {holds})

-- name: held_origins
SELECT array_send(array_agg(o.id))
FROM (
    SELECT unnest($1::uuid[])
    UNION
    SELECT (SELECT etalon_id FROM {origins} WHERE shard = {shard} AND id = origin_id)
    FROM unnest($2::uuid[]) AS origin_id
) AS etalon(id),
LATERAL (SELECT id FROM {origins} WHERE etalon_id = etalon.id OFFSET 0) AS o
