-- name: packed
array_send(array_agg(v.origin_id)),
array_send(array_agg(v.id)),
array_send(array_agg(v.revision)),
array_send(array_agg(coalesce(v.valid_from, '-infinity'))),
array_send(array_agg(coalesce(v.valid_to, 'infinity'))),
array_send(array_agg(coalesce(v.create_date, '-infinity'))),
array_send(array_agg({state}))

-- name: details
SELECT {details}
FROM unnest($1::text::uuid[]) AS wanted(id),
     LATERAL (SELECT * FROM {table} WHERE origin_id = wanted.id OFFSET 0) AS v
WHERE num_nulls(v.revision, v.id) = 0
LIMIT $2

-- name: payloads
SELECT wanted.n - 1, {payloads}
FROM {wanted},
     LATERAL (SELECT * FROM {table} WHERE origin_id = wanted.origin_id AND revision = wanted.revision OFFSET 0) AS v
WHERE v.id = wanted.id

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
