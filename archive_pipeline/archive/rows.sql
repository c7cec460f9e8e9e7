-- name: page
SELECT v.origin_id, v.revision, v.id, v.etalon_id, v.etalon_name, {stored_bytes}, {sent_bytes},
       ARRAY(SELECT name FROM {schema}.added_column WHERE kind = {kind} AND added_at > v.archived_at ORDER BY name),
       array_remove(ARRAY[{vanished}]::text[], NULL)
FROM {vistory} v
WHERE {conditions}
ORDER BY v.origin_id, v.revision, v.id
LIMIT {limit}

-- name: if_value
CASE WHEN {value} IS NOT NULL THEN {name} END

-- name: present
SELECT wanted.n - 1 FROM {by_key}

-- name: copy_out
COPY (SELECT {values} FROM {by_key}) TO STDOUT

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

-- name: counts
SELECT operation_id, revisions FROM {schema}.archived_count WHERE kind = {kind} AND shard = {shard}
