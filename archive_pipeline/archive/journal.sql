-- name: begin
INSERT INTO {schema}.batch_job_execution
    (operation_id, mode, dagster_run_id, launched_by, reason, operation_name, parameters, passes, resume_key, token)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
ON CONFLICT (token) DO UPDATE SET last_updated = now()
RETURNING job_execution_id

-- name: add_refusal
INSERT INTO {schema}.batch_job_execution
    (operation_id, mode, dagster_run_id, launched_by, reason, parameters, exit_code, exit_message, status, end_time)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, 'FAILED', now())
RETURNING job_execution_id

-- name: set_operation_name
UPDATE {schema}.batch_job_execution SET operation_name = $2 WHERE job_execution_id = $1

-- name: beat
UPDATE {schema}.batch_job_execution
SET last_updated = CASE status WHEN 'STARTED' THEN now() ELSE last_updated END
WHERE job_execution_id = $1 AND ($2::uuid IS NULL OR token = $2)
RETURNING status, exit_message

-- name: finish
UPDATE {schema}.batch_job_execution
SET status = $3, exit_code = $3, exit_message = $4, end_time = now(), last_updated = now()
WHERE job_execution_id = $1 AND ($2::uuid IS NULL OR token = $2)
RETURNING true

-- name: set_moved
UPDATE {schema}.batch_job_execution SET moved = $3, bytes = $4
WHERE job_execution_id = $1 AND ($2::uuid IS NULL OR token = $2)
RETURNING true

-- name: fail_abandoned
UPDATE {schema}.batch_job_execution
SET status = 'FAILED', exit_code = 'FAILED', end_time = last_updated,
    exit_message = 'Its heartbeat stopped: the process died, or lost the journal''s database.'
WHERE status = 'STARTED' AND last_updated <= now() - make_interval(secs => $1)
RETURNING true

-- name: executions
-- The row is read as JSON because version 1 has no column operation_name.
SELECT {execution}
FROM (SELECT *, coalesce(to_jsonb(e) ->> 'operation_name', parameters ->> 'operation_name') AS name
      FROM {schema}.batch_job_execution e) AS named
WHERE ($2::text IS NULL OR dagster_run_id = $2) AND ($3::text IS NULL OR name = $3)
ORDER BY status = 'STARTED' DESC, job_execution_id DESC
LIMIT $1

-- name: reserve_pace
-- The time since the last batch counts, up to one step, so that the work itself does not slow the rate.
UPDATE {schema}.batch_job_execution
SET paced_until = greatest(coalesce(paced_until, clock_timestamp()) + make_interval(secs => $2), clock_timestamp())
WHERE job_execution_id = $1
RETURNING extract(epoch FROM paced_until - clock_timestamp())

-- name: live_columns
SELECT name, type FROM {schema}.live_column WHERE kind = $1

-- name: accept_live_columns
WITH vanished AS (DELETE FROM {schema}.live_column WHERE kind = $1 AND name <> ALL($2::text[]))
INSERT INTO {schema}.live_column (kind, name, type)
SELECT $1, * FROM unnest($2::text[], $3::text[])
ON CONFLICT (kind, name) DO UPDATE SET type = excluded.type
RETURNING true
