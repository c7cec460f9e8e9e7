-- name: lock_execution
SELECT FROM {schema}.batch_job_execution
WHERE job_execution_id = $1 AND ($2::uuid IS NULL OR token = $2)
FOR NO KEY UPDATE

-- name: record
INSERT INTO {schema}.batch_pass_execution
SELECT $1, kind, shard, done_lsn, CASE WHEN finished THEN now() END, inserted_revisions,
       etalons, revisions, moved, bytes, locked, conflicts, after_lsn, skipped_scopes
FROM jsonb_to_recordset($2) AS reported(
    kind text, shard int, done_lsn bigint, finished bool, inserted_revisions bigint,
    etalons bigint, revisions bigint, moved bigint, bytes bigint, locked bigint, conflicts bigint,
    after_lsn bigint, skipped_scopes text[])
ON CONFLICT (job_execution_id, kind, shard) DO UPDATE
SET (done_lsn, end_time, etalons, revisions, moved, bytes, locked, conflicts) =
    (excluded.done_lsn, excluded.end_time, excluded.etalons, excluded.revisions,
     excluded.moved, excluded.bytes, excluded.locked, excluded.conflicts)

-- name: add_up
UPDATE {schema}.batch_job_execution
SET (passes_done, etalons, revisions, moved, bytes, locked, conflicts) = (
    SELECT count(end_time), sum(etalons), sum(revisions), sum(moved), sum(bytes), sum(locked), sum(conflicts)
    FROM {schema}.batch_pass_execution
    WHERE job_execution_id = $1
)
WHERE job_execution_id = $1

-- name: resume_points
SELECT p.kind, p.shard, max(p.done_lsn), bool_or(p.end_time IS NOT NULL), bool_or(p.moved > 0)
FROM {schema}.batch_job_execution e
JOIN {schema}.batch_pass_execution p USING (job_execution_id)
WHERE e.resume_key = $1
GROUP BY p.kind, p.shard

-- name: forget
UPDATE {schema}.batch_job_execution
SET resume_key = NULL
WHERE resume_key = coalesce($1::text, resume_key)
RETURNING true
