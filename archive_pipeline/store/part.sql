-- name: state
CASE {approval}
    WHEN 'APPROVED' THEN
        CASE WHEN v.create_date IS NULL THEN {unknown} ELSE
            CASE v.status
                WHEN 'ACTIVE' THEN {approved}
                WHEN 'INACTIVE' THEN {approved}
                WHEN 'MERGED' THEN {merged}
                ELSE {unknown}
            END
        END
    WHEN 'DECLINED' THEN {declined}
    WHEN 'PENDING' THEN {pending}
    ELSE {unknown}
END

-- name: load
-- Sending costs the server more by the value than by the byte, so small values travel in pairs.
-- OFFSET 0 keeps the lateral subquery a nested loop over an index.
WITH origin AS MATERIALIZED (
    SELECT o.id, (e.number - 1)::int AS etalon
    FROM unnest($1::text::uuid[]) WITH ORDINALITY AS e(id, number),
         LATERAL (SELECT id FROM {origins} WHERE etalon_id = e.id OFFSET 0) AS o
)
SELECT (SELECT array_send(array_agg(id)) FROM origin),
       (SELECT array_send(array_agg(etalon)) FROM origin),
       array_send(array_agg(v.origin_id)),
       array_send(array_agg(v.revision::bigint << 8 | {state})),
       array_send(array_agg(coalesce(v.valid_from, '-infinity'))),
       array_send(array_agg(coalesce(v.valid_to, 'infinity'))),
       array_send(array_agg(coalesce(v.create_date, '-infinity'))),
       array_send(array_agg(v.ctid)),
       array_send(array_agg(v.xmin)),
       array_send(array_agg(({stored_bytes})::bigint << 32 | ({sent_bytes})))
FROM {vistory} v
WHERE v.origin_id = ANY(ARRAY(SELECT id FROM origin))
