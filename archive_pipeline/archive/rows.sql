-- name: page
SELECT v.origin_id, v.revision, v.id, v.etalon_id, v.etalon_name, {stored_bytes}, {sent_bytes},
       ARRAY(SELECT name FROM {schema}.added_column WHERE kind = {kind} AND added_at > v.archived_at ORDER BY name),
       {approval}::text
FROM {vistory} v
WHERE {conditions}
ORDER BY v.origin_id, v.revision, v.id
LIMIT {limit}

-- name: present
SELECT wanted.n - 1 FROM {by_key}

-- name: copy_out
COPY (SELECT {values} FROM {by_key}) TO STDOUT

-- name: delete
WITH gone AS (
    DELETE FROM {vistory} WHERE ctid = ANY(ARRAY(SELECT v.ctid FROM {by_key})) RETURNING archive_operation_id
)
SELECT archive_operation_id, count(*) FROM gone GROUP BY 1 ORDER BY 1

-- name: counts
SELECT operation_id, revisions FROM {schema}.archived_count WHERE kind = {kind} AND shard = {shard}
