-- name: timelines
WITH here AS MATERIALIZED (
    SELECT id FROM unnest($1::text::uuid[]) AS wanted(id)
    WHERE (SELECT true FROM {origins} WHERE shard = {shard} AND id = wanted.id LIMIT 1)
)
SELECT ARRAY(SELECT id FROM here), {packed}
FROM unnest($1::text::uuid[]) AS wanted(id),
     LATERAL (SELECT * FROM {vistory} WHERE origin_id = wanted.id OFFSET 0) AS v
