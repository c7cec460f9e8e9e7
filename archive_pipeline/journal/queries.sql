-- ==== executions.py

-- name: begin
INSERT INTO {schema}.batch_job_execution
    (operation_id, mode, dagster_run_id, launched_by, reason, operation_name, parameters, passes, resume_key, token)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
ON CONFLICT (token) DO UPDATE SET last_updated = now()
RETURNING job_execution_id

-- name: add_unbegun
INSERT INTO {schema}.batch_job_execution
    (operation_id, mode, dagster_run_id, launched_by, reason, parameters, exit_code, exit_message, status, end_time)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, now())
RETURNING job_execution_id

-- name: set_operation_name
UPDATE {schema}.batch_job_execution SET operation_name = $2 WHERE job_execution_id = $1

-- name: beat
UPDATE {schema}.batch_job_execution
SET last_updated = CASE status WHEN 'STARTED' THEN now() ELSE last_updated END
WHERE job_execution_id = $1 AND ($2::uuid IS NULL OR token = $2)
RETURNING status, exit_message

-- name: beat_waiting
-- Each host adds its own causes, and takes none away. A reader tells by their times which still hold.
UPDATE {schema}.batch_job_execution
SET last_updated = CASE status WHEN 'STARTED' THEN now() ELSE last_updated END,
    waits = coalesce(waits, jsonb_build_object())
            || (SELECT jsonb_object_agg(cause, now()) FROM unnest($3::text[]) AS cause)
WHERE job_execution_id = $1 AND ($2::uuid IS NULL OR token = $2)
RETURNING status, exit_message

-- name: finish
UPDATE {schema}.batch_job_execution
SET status = $3, exit_code = $3, exit_message = $4, end_time = now(), last_updated = now()
WHERE job_execution_id = $1 AND ($2::uuid IS NULL OR token = $2)
RETURNING true

-- name: set_moved
UPDATE {schema}.batch_job_execution SET moved = $3, bytes = $4, scopes = $5
WHERE job_execution_id = $1 AND ($2::uuid IS NULL OR token = $2)
RETURNING true

-- name: set_relation_scopes
UPDATE {schema}.batch_job_execution SET relation_scopes = $3
WHERE job_execution_id = $1 AND ($2::uuid IS NULL OR token = $2)
RETURNING true

-- name: fail_abandoned
UPDATE {schema}.batch_job_execution
SET status = 'FAILED', exit_code = 'FAILED', end_time = last_updated,
    exit_message = 'Its heartbeat stopped: the process died, or lost the journal''s database.'
WHERE status = 'STARTED' AND last_updated <= now() - make_interval(secs => $1)
RETURNING true

-- name: executions
-- $4 says whether the mode must be among $5, or must not.
SELECT {execution}
FROM (SELECT *, {operation_name} AS name
      FROM {schema}.batch_job_execution e) AS named
WHERE ($2::text IS NULL OR dagster_run_id = $2) AND ($3::text IS NULL OR name = $3)
  AND mode <> 'purge_listing' AND ($4::bool IS NULL OR (mode = ANY($5::text[])) = $4)
ORDER BY status = 'STARTED' DESC, job_execution_id DESC
LIMIT $1

-- name: completions
SELECT parameters -> 'shards', max(end_time)
FROM {schema}.batch_job_execution e
WHERE mode = $1 AND status = 'COMPLETED'
  AND {operation_name} = $2
GROUP BY 1

-- name: moved
SELECT DISTINCT p.shard
FROM {schema}.batch_pass_execution p
JOIN {schema}.batch_job_execution e USING (job_execution_id)
WHERE e.mode = 'archive' AND p.kind = $1 AND p.moved > 0

-- name: last_incomplete_erasure
SELECT max(job_execution_id) FROM {schema}.batch_job_execution WHERE mode IN ('purge', 'expire') AND status <> 'COMPLETED'

-- name: adopted_folders
SELECT DISTINCT jsonb_array_elements_text(parameters -> 'folders')
FROM {schema}.batch_job_execution
WHERE mode = 'adopt'

-- name: former_shard_counts
SELECT DISTINCT jsonb_array_elements(parameters -> 'recorded_shards')::int
FROM {schema}.batch_job_execution
WHERE mode = 'adopt'

-- name: unfinished_restore_since_resharding
SELECT true
FROM {schema}.batch_job_execution e
WHERE mode = 'restore' AND status <> 'COMPLETED' AND exit_code <> 'REFUSED'
  AND job_execution_id > (SELECT max(job_execution_id) FROM {schema}.batch_job_execution
                          WHERE mode = 'adopt' AND status = 'COMPLETED' AND parameters -> 'recorded_shards' <> '[]')
  AND NOT EXISTS (SELECT FROM {schema}.batch_job_execution later
                  WHERE later.job_execution_id > e.job_execution_id
                    AND (later.mode, later.status) = ('restore', 'COMPLETED')
                    AND later.parameters - 'max_minutes' - 'window' = e.parameters - 'max_minutes' - 'window')
LIMIT 1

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

-- ==== progress.py

-- name: lock_execution
SELECT FROM {schema}.batch_job_execution
WHERE job_execution_id = $1 AND ($2::uuid IS NULL OR token = $2)
FOR NO KEY UPDATE

-- name: record
INSERT INTO {schema}.batch_pass_execution
    (job_execution_id, kind, shard, done_lsn, end_time, inserted_revisions,
     etalons, revisions, moved, bytes, locked, conflicts, after_lsn, skipped_scopes, scopes)
SELECT $1, kind, shard, done_lsn, CASE WHEN finished THEN now() END, inserted_revisions,
       etalons, revisions, moved, bytes, locked, conflicts, after_lsn, skipped_scopes, scopes
FROM jsonb_to_recordset($2) AS reported(
    kind text, shard int, done_lsn bigint, finished bool, inserted_revisions bigint,
    etalons bigint, revisions bigint, moved bigint, bytes bigint, locked bigint, conflicts bigint,
    after_lsn bigint, skipped_scopes text[], scopes jsonb)
ON CONFLICT (job_execution_id, kind, shard) DO UPDATE
SET (done_lsn, end_time, etalons, revisions, moved, bytes, locked, conflicts, scopes) =
    (excluded.done_lsn, excluded.end_time, excluded.etalons, excluded.revisions,
     excluded.moved, excluded.bytes, excluded.locked, excluded.conflicts, excluded.scopes)

-- name: add_up
UPDATE {schema}.batch_job_execution
SET (passes_done, etalons, revisions, moved, bytes, locked, conflicts) = (
    SELECT count(end_time), sum(etalons), sum(revisions), sum(moved), sum(bytes), sum(locked), sum(conflicts)
    FROM {schema}.batch_pass_execution
    WHERE job_execution_id = $1
)
WHERE job_execution_id = $1

-- name: rival
-- A compaction has its shard to itself. Archiving passes may share one.
SELECT e.operation_id, e.mode, e.last_updated <= now() - make_interval(secs => $4)
FROM {schema}.batch_job_execution e
JOIN {schema}.batch_pass_execution p USING (job_execution_id)
WHERE e.status = 'STARTED' AND e.job_execution_id <> $1 AND p.kind = $2 AND p.shard = $3 AND p.end_time IS NULL
  AND 'compact' IN (e.mode, (SELECT mode FROM {schema}.batch_job_execution WHERE job_execution_id = $1))
ORDER BY e.last_updated DESC
LIMIT 1

-- name: compacted_up_to
SELECT p.done_lsn
FROM {schema}.batch_job_execution e
JOIN {schema}.batch_pass_execution p USING (job_execution_id)
WHERE e.mode = 'compact' AND p.kind = $1 AND p.shard = $2
ORDER BY job_execution_id DESC
LIMIT 1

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

-- ==== marks.py

-- name: read_mark
-- A delete leaves no xmin behind, and yet it can free other revisions. So a mark is void once another pass may
-- have taken rows of these scopes. An unfinished pass may not have counted all that it took.
-- The statistics may not show a restore's rows yet, so after a restore the mark's count of writes is dropped.
SELECT CASE WHEN EXISTS (SELECT FROM {schema}.batch_job_execution
                         WHERE mode = 'restore' AND coalesce(end_time, 'infinity') >= e.start_time)
            THEN jsonb_set(p.mark, ARRAY['writes'], 'null') ELSE p.mark END,
       p.due_etalons
FROM {schema}.batch_pass_execution p
JOIN {schema}.batch_job_execution e USING (job_execution_id)
WHERE (p.kind, p.shard, p.mark_key) = ($1, $2, $3) AND NOT EXISTS (
    SELECT
    FROM {schema}.batch_job_execution later,
         LATERAL (SELECT * FROM {schema}.batch_pass_execution
                  WHERE (job_execution_id, kind, shard) = (later.job_execution_id, $1, $2) OFFSET 0) AS other
    WHERE later.job_execution_id NOT IN (p.job_execution_id, $4) AND later.mode <> 'compact'
      AND coalesce(later.end_time, 'infinity') >= e.start_time
      AND coalesce(other.end_time, 'infinity') >= e.start_time
      AND (other.moved > 0 OR other.end_time IS NULL)
      AND (other.skipped_scopes @> $5::text[]) IS NOT TRUE
)
ORDER BY job_execution_id DESC
LIMIT 1

-- name: forget_mark
UPDATE {schema}.batch_pass_execution SET (mark_key, mark, due_etalons) = (NULL, NULL, NULL)
WHERE (kind, shard, mark_key) = ($1, $2, $3)

-- name: forget_marks
UPDATE {schema}.batch_pass_execution SET (mark_key, mark, due_etalons) = (NULL, NULL, NULL)
WHERE mark_key IS NOT NULL
RETURNING true

-- name: write_mark
UPDATE {schema}.batch_pass_execution SET (mark_key, mark, due_etalons) = ($3, $5, $6)
WHERE (kind, shard, job_execution_id) = ($1, $2, $4)

-- ==== coverage.py

-- name: past_passes
WITH execution AS MATERIALIZED (
    SELECT *, dense_rank() OVER (ORDER BY selection, maybe_partitions) AS selection_number
    FROM (
        SELECT job_execution_id, coalesce(end_time, last_updated) AS stopped_at,
               (SELECT jsonb_object_agg(key, parameters -> key) FROM unnest($1::text[]) AS key) AS selection,
               -- A backfill, a partition materialized by hand, or a repeat of either.
               launched_by ~ '^(backfill|Dagster) ' AND jsonb_typeof(parameters -> 'shards') = 'array'
                   AS maybe_partitions,
               -- Executions with the same number went on from each other.
               dense_rank() OVER (
                   ORDER BY mode, ARRAY(SELECT parameters -> key FROM unnest($2::text[]) AS key)
               ) AS resume_number
        FROM {schema}.batch_job_execution
        -- A compaction's passes archive nothing.
        WHERE mode <> 'compact'
          -- A pass from before a resharding went through other etalons than its shard has now.
          AND job_execution_id > (SELECT coalesce(max(job_execution_id), 0) FROM {schema}.batch_job_execution
                                  WHERE mode = 'adopt' AND parameters -> 'recorded_shards' <> '[]')
    ) AS described
), pass AS NOT MATERIALIZED (
    -- Where the table is of version 1 and lacks these two columns, the names fall to the outer nulls.
    SELECT stored.*
    FROM (SELECT NULL::bigint AS after_lsn, NULL::text[] AS skipped_scopes) AS version_1,
         LATERAL (SELECT job_execution_id, kind, shard, after_lsn, done_lsn, end_time, inserted_revisions,
                         skipped_scopes, etalons
                  FROM {schema}.batch_pass_execution) AS stored
), with_beginning AS (
    SELECT job_execution_id, kind, shard, after_lsn, done_lsn, end_time, inserted_revisions, skipped_scopes
    FROM pass
    WHERE after_lsn IS NOT NULL
    UNION ALL
    -- A pass of version 1 is taken to have gone on from the unfinished ones just before it.
    SELECT job_execution_id, kind, shard,
           coalesce(max(done_lsn) FILTER (WHERE etalons > 0) OVER (
               PARTITION BY kind, shard, resume_number, finished_before ORDER BY job_execution_id
               ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), $3::bigint),
           done_lsn, end_time, inserted_revisions, skipped_scopes
    FROM (
        SELECT *, count(end_time) OVER (
                   PARTITION BY kind, shard, resume_number ORDER BY job_execution_id
                   ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS finished_before
        FROM pass JOIN (SELECT job_execution_id, resume_number FROM execution) AS e USING (job_execution_id)
        WHERE after_lsn IS NULL
    ) AS of_version_1
), latest AS (
    -- Of the passes that went over the same etalons only the latest matters, so the answer stays small.
    SELECT DISTINCT ON (shard, kind, selection_number, after_lsn, unfinished_at, was_empty, skipped_scopes) *
    FROM (
        SELECT p.*, selection_number, coalesce(end_time, stopped_at) AS time,
               CASE WHEN end_time IS NULL THEN done_lsn END AS unfinished_at,
               end_time IS NOT NULL AND done_lsn = 0 AS was_empty
        FROM with_beginning p JOIN execution USING (job_execution_id)
    ) AS timed
    ORDER BY shard, kind, selection_number, after_lsn, unfinished_at, was_empty, skipped_scopes, time DESC
)
SELECT kind, shard, time, after_lsn, unfinished_at, inserted_revisions, skipped_scopes,
       selection, maybe_partitions, was_empty
FROM latest JOIN execution USING (job_execution_id)
ORDER BY time DESC, job_execution_id DESC

-- ==== verifications.py

-- name: verified_partitions
SELECT kind, shard, examined_at, verified_at, faults, needs_over_seconds FROM {schema}.verified_partition

-- name: record_examination
-- $7 says whether the examination reached the partition's end. Of two verifications that overlap, the one that began
-- earlier can't clear what the other found.
INSERT INTO {schema}.verified_partition AS known
    (job_execution_id, kind, shard, examined_at, faults, needs_over_seconds, verified_at)
VALUES ($1, $2, $3, $4, $5::bigint, $6, CASE WHEN $7::bool AND $5::bigint = 0 THEN $4::timestamptz END)
ON CONFLICT (kind, shard) DO UPDATE
SET job_execution_id = excluded.job_execution_id,
    examined_at = greatest(known.examined_at, excluded.examined_at),
    verified_at = greatest(known.verified_at, excluded.verified_at),
    faults = CASE WHEN $7::bool AND (known.faults = 0 OR excluded.examined_at >= known.examined_at)
                  THEN excluded.faults ELSE greatest(known.faults, excluded.faults) END,
    needs_over_seconds = CASE WHEN NOT $7::bool
                              THEN greatest(known.needs_over_seconds, excluded.needs_over_seconds) END

-- name: set_done
UPDATE {schema}.batch_job_execution SET passes_done = $3, revisions = $4
WHERE job_execution_id = $1 AND ($2::uuid IS NULL OR token = $2)
RETURNING true

-- ==== wiped_records.py

-- name: add_parameters
UPDATE {schema}.batch_job_execution SET parameters = parameters || $3
WHERE job_execution_id = $1 AND ($2::uuid IS NULL OR token = $2)
RETURNING true

-- name: last_look
-- A listing that was made during a purge knows less than that purge does at its end.
SELECT start_time, operation_id, parameters -> 'wiped_etalons', parameters -> 'wiped_exact'
FROM {schema}.batch_job_execution
WHERE mode IN ('purge', 'purge_listing') AND exit_code <> 'REFUSED' AND parameters ? 'wiped_etalons'
ORDER BY last_updated DESC, job_execution_id DESC
LIMIT 1

-- ==== summaries.py

-- name: work
-- Where a table is of version 1 and lacks `scopes`, the name falls to the outer null.
SELECT job_execution_id, operation_id, mode, status, start_time, moved, bytes, coalesce(e.scopes, p.scopes)
FROM (SELECT stored.*
      FROM (SELECT NULL::jsonb AS scopes) AS version_1,
           LATERAL (SELECT job_execution_id, operation_id, mode, status, exit_code, start_time, moved, bytes, scopes
                    FROM {schema}.batch_job_execution) AS stored) AS e
LEFT JOIN (
    SELECT job_execution_id, jsonb_agg(scope) AS scopes
    FROM (SELECT job_execution_id,
                 jsonb_build_array(part -> 0, part -> 1, sum((part -> 2)::bigint), sum((part -> 3)::bigint)) AS scope
          FROM (SELECT NULL::jsonb AS scopes) AS version_1,
               LATERAL (SELECT job_execution_id, scopes FROM {schema}.batch_pass_execution) AS stored,
               jsonb_array_elements(stored.scopes) AS part
          GROUP BY job_execution_id, part -> 0, part -> 1) AS summed
    GROUP BY 1
) AS p USING (job_execution_id)
WHERE mode = ANY($1::text[]) AND exit_code <> 'REFUSED'
ORDER BY job_execution_id

-- name: first_execution
SELECT job_execution_id, start_time FROM {schema}.batch_job_execution ORDER BY 1 LIMIT 1

-- name: relation_scopes
SELECT DISTINCT ON (key) key, value
FROM {schema}.batch_job_execution e, jsonb_each_text(nullif(to_jsonb(e) -> 'relation_scopes', 'null'))
WHERE value IS NOT NULL
ORDER BY key, job_execution_id DESC

-- name: running
SELECT job_execution_id, mode, to_jsonb(e) ->> 'operation_name',
       ARRAY(SELECT key FROM jsonb_each_text(nullif(to_jsonb(e) -> 'waits', 'null'))
             WHERE value::timestamptz >= last_updated - make_interval(secs => $2)
             ORDER BY key)
FROM {schema}.batch_job_execution e
WHERE status = 'STARTED' AND last_updated > now() - make_interval(secs => $1)

-- name: outcomes
SELECT name, mode, max(end_time) FILTER (WHERE status = 'COMPLETED'),
       -- An execution that is still STARTED here has died.
       (array_agg(status ORDER BY job_execution_id DESC))[1] IN ('FAILED', 'STARTED')
FROM (SELECT job_execution_id, status, end_time, CASE mode WHEN 'truncate' THEN 'archive' ELSE mode END AS mode,
             {operation_name} AS name
      FROM {schema}.batch_job_execution e
      WHERE status <> 'STARTED' OR last_updated <= now() - make_interval(secs => $1)) AS ended
WHERE name IS NOT NULL
GROUP BY name, mode
