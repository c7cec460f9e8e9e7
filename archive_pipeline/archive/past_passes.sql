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
