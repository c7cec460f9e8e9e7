-- name: extent
SELECT (SELECT lsn FROM {etalons} WHERE shard = {shard} AND lsn IS NOT NULL ORDER BY lsn LIMIT 1),
       (SELECT lsn FROM {etalons} WHERE shard = {shard} AND lsn IS NOT NULL ORDER BY lsn DESC LIMIT 1),
       pg_relation_size($1::text::regclass)

-- name: span_end
SELECT max(lsn)
FROM (SELECT lsn FROM {etalons}
      WHERE shard = {shard} AND lsn > $1::bigint AND lsn <= $2::bigint
      ORDER BY lsn LIMIT $3::bigint) AS block

-- name: census
-- Subqueries in the select list leave the planner no join order to get wrong.
SELECT name,
       count(*),
       coalesce(sum(revisions), 0)::bigint,
       array_send(array_agg(id) FILTER (WHERE revisions > $4::bigint)),
       array_send(array_agg(revisions) FILTER (WHERE revisions > $4::bigint))
FROM (
    SELECT e.id,
           coalesce(e.name::text, '') COLLATE "C" AS name,
           (SELECT sum((SELECT count(*) FROM {vistory} v WHERE v.origin_id = o.id)::int)
            FROM {origins} o WHERE o.etalon_id = e.id) AS revisions
    FROM {etalons} e
    WHERE e.shard = {shard} AND e.lsn > $1::bigint AND e.lsn <= $2::bigint
      AND ($3::text[] IS NULL OR e.name::text = ANY($3::text[]))
    ORDER BY e.lsn
    OFFSET 0
) AS counted
GROUP BY name
