-- ==== compression.py

-- name: copy_sample
-- The last value stands in for the archive's checksum, which has 32 random bits too.
COPY (
    SELECT {values}, wanted.n - 1, ({stored_bytes})::bigint, hashtext(v.id::text)::bigint & 4294967295
    FROM unnest({origin_ids}::uuid[], {revisions}::int[]) WITH ORDINALITY AS wanted(origin_id, revision, n),
         LATERAL (SELECT * FROM {vistory} WHERE origin_id = wanted.origin_id AND revision = wanted.revision LIMIT 1) AS v
) TO STDOUT (FORMAT binary)
