-- name: copy_in
COPY {vistory} ({columns}, archive_operation_id, etalon_id, etalon_name, archive_checksum) FROM STDIN (FORMAT binary)

-- name: count
INSERT INTO {schema}.archived_count AS counted (kind, shard, operation_id, revisions)
VALUES ({kind}, {shard}, $1, $2)
ON CONFLICT (kind, shard, operation_id) DO UPDATE SET revisions = counted.revisions + excluded.revisions

-- name: by_key
{wanted},
LATERAL (SELECT ctid, xmin, * FROM {vistory}
         WHERE origin_id = wanted.origin_id AND revision = wanted.revision AND id = wanted.id
         OFFSET 0) AS v

-- name: contents
SELECT wanted.n - 1, {digests}, {unknown}, v.xmin::text::bigint
FROM {by_key}

-- name: delete
WITH gone AS (
    DELETE FROM {vistory} WHERE ctid = ANY(ARRAY(SELECT v.ctid FROM {by_key})) RETURNING archive_operation_id
)
SELECT archive_operation_id, count(*) FROM gone GROUP BY 1 ORDER BY 1

-- name: forget_checksums
DELETE FROM {schema}.backfilled_checksum
WHERE ctid = ANY(ARRAY(
    SELECT b.ctid
    FROM {wanted},
         LATERAL (SELECT ctid FROM {schema}.backfilled_checksum
                  WHERE (kind, shard, origin_id, revision, id)
                        = ({kind}, {shard}, wanted.origin_id, wanted.revision, wanted.id)
                  OFFSET 0) AS b))

-- name: forget_origins
DELETE FROM {schema}.archived_origin o
WHERE origin_id = ANY($1::text::uuid[]) AND kind = {kind} AND shard = {shard}
  AND (SELECT true FROM {vistory} WHERE origin_id = o.origin_id LIMIT 1) IS NULL
