-- name: copy_in
COPY {vistory} ({columns}) FROM STDIN

-- name: occupants
SELECT wanted.n - 1, {digests}
FROM {wanted},
     LATERAL (SELECT * FROM {vistory}
              WHERE origin_id = wanted.origin_id AND revision = wanted.revision OFFSET 0) AS v

-- name: versions
SELECT wanted.n - 1, v.xmin::text::bigint
FROM {wanted},
     LATERAL (SELECT xmin, id FROM {vistory}
              WHERE origin_id = wanted.origin_id AND revision = wanted.revision
              OFFSET 0 {locking}) AS v
WHERE v.id = wanted.id

-- name: take_back
DELETE FROM {vistory}
WHERE ctid = ANY(ARRAY(
    SELECT v.ctid
    FROM {wanted},
         LATERAL (SELECT ctid, id FROM {vistory}
                  WHERE origin_id = wanted.origin_id AND revision = wanted.revision OFFSET 0) AS v
    WHERE v.id = wanted.id
      AND (SELECT true FROM {origins} WHERE shard = {shard} AND id = wanted.origin_id LIMIT 1) IS NULL))

-- name: has_trigger
-- The bits say: for each row, before, on insert.
SELECT true FROM pg_trigger WHERE tgrelid = $1::text::regclass AND tgtype & 7 = 7 LIMIT 1
