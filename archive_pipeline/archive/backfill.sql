-- name: unfinished
SELECT kind, shard, origin_id, revision, id FROM {schema}.backfill_progress WHERE NOT done

-- name: reached
UPDATE {schema}.backfill_progress SET (origin_id, revision, id, done) = ($1, $2, $3, $4)
WHERE kind = {kind} AND shard = {shard}
