-- name: state
CASE {approval}::text
    WHEN 'APPROVED' THEN
        CASE WHEN v.create_date IS NULL THEN {unknown} ELSE
            CASE v.status::text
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

-- name: server_life
-- Recovery from a backend's crash keeps the postmaster, but resets the statistics.
SELECT concat(pg_postmaster_start_time(), pg_stat_get_bgwriter_stat_reset_time())

-- name: load
-- Origins are numbered in the order of their ids, which breaks the ties of `keep`.
-- OFFSET 0 keeps each lateral subquery a nested loop over an index.
WITH origin AS MATERIALIZED (
    SELECT o.id, (e.number - 1)::int AS etalon, (row_number() OVER (ORDER BY o.id) - 1)::int AS number
    FROM unnest($1::text::uuid[]) WITH ORDINALITY AS e(id, number),
         LATERAL (SELECT id FROM {origins} WHERE etalon_id = e.id OFFSET 0) AS o
)
SELECT (SELECT array_send(array_agg(id ORDER BY number)) FROM origin),
       (SELECT array_send(array_agg(etalon ORDER BY number)) FROM origin),
       array_send(array_agg(origin.number)),
       array_send(array_agg(r.revision)),
       array_send(array_agg(r.valid_from)),
       array_send(array_agg(r.valid_to)),
       array_send(array_agg(r.create_date)),
       array_send(array_agg(r.state)),
       array_send(array_agg(r.tid)),
       array_send(array_agg(r.writer)),
       array_send(array_agg(r.stored_bytes)),
       array_send(array_agg(r.sent_bytes))
FROM origin,
     LATERAL (
         SELECT v.revision,
                coalesce(v.valid_from, '-infinity') AS valid_from,
                coalesce(v.valid_to, 'infinity') AS valid_to,
                coalesce(v.create_date, '-infinity') AS create_date,
                {state} AS state,
                v.ctid AS tid,
                v.xmin AS writer,
                {stored_bytes} AS stored_bytes,
                {sent_bytes} AS sent_bytes
         FROM {vistory} v
         WHERE v.origin_id = origin.id
         OFFSET 0
     ) AS r
