-- name: details
SELECT v.origin_id, v.revision, v.id, v.shard, {described}, {size}
FROM unnest($1::text::uuid[]) AS wanted(id),
     LATERAL (SELECT * FROM {table} WHERE origin_id = wanted.id OFFSET 0) AS v
LIMIT $2

-- name: payloads
SELECT wanted.n - 1, {payloads}
FROM {wanted},
     LATERAL (SELECT * FROM {table} WHERE origin_id = wanted.origin_id AND revision = wanted.revision OFFSET 0) AS v
WHERE v.id = wanted.id
