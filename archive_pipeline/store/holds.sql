-- name: version
SELECT max(format_version) FROM {holds}

-- name: held_ids
WITH chosen AS (SELECT * FROM {holds} WHERE kind = $1 ORDER BY etalon_id)
SELECT ARRAY(SELECT unnest(etalon_id || {merged_ids}) FROM chosen), ARRAY(SELECT unnest(origin_ids) FROM chosen)

-- name: owning_records
-- The array may have no null, so an origin with no known record gets its own id, which no record has.
SELECT array_send(array_agg(coalesce(
    (SELECT {record_id} FROM {origins} o WHERE o.shard = {shard} AND o.id = wanted.id LIMIT 1), wanted.id) ORDER BY n))
FROM unnest($1::text::uuid[]) WITH ORDINALITY AS wanted(id, n)

-- name: held_origins
SELECT array_send(array_agg(o.id))
FROM (
    SELECT unnest($1::uuid[])
    UNION
    SELECT (SELECT etalon_id FROM {origins} WHERE shard = {shard} AND id = origin_id)
    FROM unnest($2::uuid[]) AS origin_id
) AS etalon(id),
LATERAL (SELECT id FROM {origins} WHERE etalon_id = etalon.id OFFSET 0) AS o
