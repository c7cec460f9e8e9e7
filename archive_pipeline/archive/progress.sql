-- name: record
WITH reported AS (
    SELECT * FROM jsonb_to_recordset($2) AS r(
        kind text, shard int, done_lsn bigint, finished bool, inserted_revisions bigint,
        etalons bigint, revisions bigint, moved bigint, bytes bigint, locked bigint, conflicts bigint)
), gained AS (
    SELECT sum(r.finished::int - (p.end_time IS NOT NULL)::int) AS passes_done,
           sum(r.etalons - coalesce(p.etalons, 0)) AS etalons,
           sum(r.revisions - coalesce(p.revisions, 0)) AS revisions,
           sum(r.moved - coalesce(p.moved, 0)) AS moved,
           sum(r.bytes - coalesce(p.bytes, 0)) AS bytes,
           sum(r.locked - coalesce(p.locked, 0)) AS locked,
           sum(r.conflicts - coalesce(p.conflicts, 0)) AS conflicts
    FROM reported r
    LEFT JOIN {schema}.batch_pass_execution p ON (p.job_execution_id, p.kind, p.shard) = ($1, r.kind, r.shard)
), recorded AS (
    INSERT INTO {schema}.batch_pass_execution
    SELECT $1, kind, shard, done_lsn, CASE WHEN finished THEN now() END, inserted_revisions,
           etalons, revisions, moved, bytes, locked, conflicts
    FROM reported
    ON CONFLICT (job_execution_id, kind, shard) DO UPDATE
    SET (done_lsn, end_time, etalons, revisions, moved, bytes, locked, conflicts) =
        (excluded.done_lsn, excluded.end_time, excluded.etalons, excluded.revisions,
         excluded.moved, excluded.bytes, excluded.locked, excluded.conflicts)
)
UPDATE {schema}.batch_job_execution e
SET (passes_done, etalons, revisions, moved, bytes, locked, conflicts) =
    (e.passes_done + g.passes_done, e.etalons + g.etalons, e.revisions + g.revisions,
     e.moved + g.moved, e.bytes + g.bytes, e.locked + g.locked, e.conflicts + g.conflicts)
FROM gained g
WHERE e.job_execution_id = $1
RETURNING true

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

-- name: last_passes
SELECT DISTINCT ON (kind, shard) kind, shard, end_time, inserted_revisions
FROM {schema}.batch_pass_execution
WHERE end_time IS NOT NULL
ORDER BY kind, shard, end_time DESC
