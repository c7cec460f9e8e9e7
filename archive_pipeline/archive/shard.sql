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
SELECT wanted.n - 1, {digests},
       ARRAY(SELECT name FROM {schema}.added_column WHERE kind = {kind} AND added_at > v.archived_at),
       v.xmin::text::bigint
FROM {by_key}
