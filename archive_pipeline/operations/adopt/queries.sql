-- ==== nodes.py

-- name: is_attached
SELECT relispartition FROM pg_class WHERE oid = $1::text::regclass

-- name: add_column
ALTER TABLE {vistory} ADD COLUMN {column} {type}

-- name: attach
ALTER TABLE {parent} ATTACH PARTITION {vistory} FOR VALUES IN ({shard});
ALTER TABLE {vistory} DROP CONSTRAINT IF EXISTS only_its_shard

-- name: recount
-- A copy's bookkeeping is incomplete. Its files are taken in from the tier, and a backfill records its origins.
DELETE FROM {schema}.cold_file WHERE (kind, shard) = ({kind}, {shard});
DELETE FROM {schema}.frozen_origin o
WHERE shard = {shard} AND NOT EXISTS (SELECT FROM {schema}.cold_file WHERE id = o.file_id);
DELETE FROM {schema}.backfilled_checksum WHERE (kind, shard) = ({kind}, {shard});
DELETE FROM {schema}.backfill_progress WHERE (kind, shard) = ({kind}, {shard});
INSERT INTO {schema}.backfill_progress (kind, shard) VALUES ({kind}, {shard});
DELETE FROM {schema}.archived_count WHERE (kind, shard) = ({kind}, {shard});
INSERT INTO {schema}.archived_count (kind, shard, operation_id, revisions)
SELECT {kind}, {shard}, archive_operation_id, count(*) FROM {vistory} GROUP BY 3

-- ==== differences.py

-- name: renames
SELECT parameters -> 'renames' FROM {schema}.batch_job_execution
WHERE mode = 'adopt' AND parameters -> 'renames' <> '[]'
ORDER BY job_execution_id

-- ==== recovery.py

-- name: last_expiry
SELECT parameters ->> 'keep_days' FROM {schema}.batch_job_execution
WHERE mode = 'expire' AND status = 'COMPLETED'
ORDER BY job_execution_id DESC
LIMIT 1
