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

-- name: contents
-- The inner LIMIT keeps the sort small for an origin with very many revisions. The payloads of the rows past
-- the byte limit are never fetched, since `size` reads only their headers.
SELECT {content}, bytes_so_far
FROM (
    SELECT v.*, sum(size) OVER (ROWS UNBOUNDED PRECEDING) AS bytes_so_far
    FROM (
        SELECT v.*, {size} AS size
        FROM unnest($1::text::uuid[]) WITH ORDINALITY AS wanted(id, n),
             LATERAL (
                 SELECT {columns} FROM {table}
                 WHERE origin_id = wanted.id AND id IS NOT NULL
                   AND revision >= CASE WHEN wanted.id = $2::text::uuid THEN $3::int ELSE -2147483648 END
                   AND ((origin_id, revision, id) > ($2::text::uuid, $3::int, $4::text::uuid)) IS NOT FALSE
                 ORDER BY revision, id LIMIT $5::int
             ) AS v
        ORDER BY wanted.n, v.revision, v.id LIMIT $5::int
    ) AS v
) AS v
WHERE bytes_so_far - size < $6::bigint

-- name: microseconds
(extract(epoch FROM {outer}({inner}({value}::timestamptz, {inner_bound}), {outer_bound})) * 1000000)::bigint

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
