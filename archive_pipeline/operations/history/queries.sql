-- name: etalon
SELECT to_jsonb(e) FROM {etalons} e WHERE e.id = $1

-- name: origins
SELECT to_jsonb(o) FROM {origins} o WHERE o.etalon_id = $1

-- name: erasures
-- Lists the executions that may have erased revisions. A killed one has no counts, so we don't go by them.
-- An adopt counts if it accepted an archive that had lost revisions.
SELECT mode, operation_id, last_updated, parameters
FROM {schema}.batch_job_execution
WHERE (mode IN ('truncate', 'expire', 'purge') OR mode = 'adopt' AND parameters -> 'missing' <> '[]')
  AND exit_code <> 'REFUSED'
  -- One that was stopped before it began got its whole row in one statement.
  AND NOT (status = 'STOPPED' AND end_time IS NOT DISTINCT FROM create_time)
ORDER BY job_execution_id
