-- name: timeline
SELECT {packed}
FROM (SELECT * FROM {vistory} v WHERE {conditions} ORDER BY origin_id, revision, id LIMIT {limit}) AS v

-- name: timeline_of
SELECT {packed} FROM {by_key}

-- name: by_etalon
SELECT origin_id, etalon_id, etalon_name, count(*) FROM {vistory} WHERE origin_id = ANY($1::text::uuid[]) GROUP BY 1, 2, 3

-- name: origins
SELECT origin_id, count(*) FROM {vistory} WHERE {condition} GROUP BY origin_id ORDER BY origin_id LIMIT {limit}

-- name: miscounts
-- One statement, so one snapshot: rows and their count are committed together.
SELECT operation_id, coalesce(counted.revisions, 0), coalesce(found.revisions, 0)
FROM (SELECT operation_id, revisions FROM {schema}.archived_count WHERE kind = {kind} AND shard = {shard}) counted
FULL JOIN (SELECT archive_operation_id, count(*) FROM {vistory} GROUP BY 1) found(operation_id, revisions)
     USING (operation_id)
WHERE coalesce(counted.revisions, 0) <> coalesce(found.revisions, 0)
ORDER BY operation_id

-- name: attached
SELECT relispartition FROM pg_class WHERE oid = $1::text::regclass

-- name: moved
SELECT DISTINCT p.shard
FROM {schema}.batch_pass_execution p
JOIN {schema}.batch_job_execution e USING (job_execution_id)
WHERE e.mode = 'archive' AND p.kind = $1 AND p.moved > 0
