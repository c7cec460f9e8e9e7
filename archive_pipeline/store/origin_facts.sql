-- name: facts
SELECT array_agg(o.record_id ORDER BY n)::text, array_agg(o.initial_owner ORDER BY n)::text,
       array_agg(o.source_system ORDER BY n)::text, array_agg(o.external_id ORDER BY n)::text
FROM unnest($1::text::uuid[]) WITH ORDINALITY AS wanted(id, n)
LEFT JOIN LATERAL (
    SELECT {record_id} AS record_id, {initial_owner}::uuid AS initial_owner,
           {source_system}::text AS source_system, {external_id}::text AS external_id
    FROM {origins} o WHERE o.shard = {shard} AND o.id = wanted.id LIMIT 1
) AS o ON true

-- name: owning_record
(SELECT e.{column}::uuid FROM {etalons} e WHERE e.id = o.etalon_id LIMIT 1)
