-- name: facts
SELECT array_agg(record_id)::text, array_agg(initial_owner)::text,
       array_agg(source_system)::text, array_agg(external_id)::text
FROM (
    SELECT o.*
    FROM unnest($1::text::uuid[]) WITH ORDINALITY AS wanted(id, n)
    LEFT JOIN LATERAL (
        SELECT {record_id} AS record_id, {initial_owner}::uuid AS initial_owner,
               {source_system}::text AS source_system, {external_id}::text AS external_id
        FROM {origins} o WHERE o.shard = {shard} AND o.id = wanted.id LIMIT 1
    ) AS o ON true
    ORDER BY n
) AS in_order

-- name: owning_record
(SELECT e.{column}::uuid FROM {etalons} e WHERE e.id = o.etalon_id LIMIT 1)
