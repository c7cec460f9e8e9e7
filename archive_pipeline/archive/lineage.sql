-- name: under_etalons
SELECT DISTINCT origin_id, etalon_id, etalon_name FROM {vistory} WHERE etalon_id = ANY($1::text::uuid[])

-- name: of_origins
SELECT DISTINCT wanted.id, v.etalon_id, v.etalon_name
FROM unnest($1::text::uuid[]) AS wanted(id),
     LATERAL (SELECT etalon_id, etalon_name FROM {vistory} WHERE origin_id = wanted.id OFFSET 0) AS v
