-- name: is_wanted
v.ctid = wanted.tid
AND uuid_send(v.origin_id) || int4send(v.revision) || xidsend(v.xmin)
    = substr({guards}, wanted.n::int * 24 - 23, 24)

-- name: delete
DELETE FROM {vistory} v
USING unnest({ctids}::tid[]) WITH ORDINALITY AS wanted(tid, n)
WHERE {is_wanted}

-- name: copy_out
-- In binary, an enum is its text.
COPY (
    DELETE FROM {vistory} v
    WHERE v.ctid = ANY({ctids}::tid[]) AND v.xmin = ANY({writers}::xid[])
    RETURNING {columns}
) TO STDOUT (FORMAT binary)

-- name: present
SELECT wanted.n - 1
FROM unnest({ctids}::tid[]) WITH ORDINALITY AS wanted(tid, n), {vistory} v
WHERE {is_wanted}

-- name: lock
SELECT wanted.n - 1, v.origin_id, v.revision, v.id
FROM unnest({ctids}::tid[]) WITH ORDINALITY AS wanted(tid, n), {vistory} v
WHERE {is_wanted}
FOR UPDATE OF v SKIP LOCKED

-- name: contents
SELECT wanted.n - 1, {digests}
FROM unnest({ctids}::tid[]) WITH ORDINALITY AS wanted(tid, n), {vistory} v
WHERE {is_wanted}
