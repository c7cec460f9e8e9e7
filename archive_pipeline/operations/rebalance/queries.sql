-- ==== plan.py

-- name: total_size
SELECT coalesce(sum(pg_total_relation_size(name::regclass)), 0)::bigint FROM unnest($1::text[]) AS name

-- ==== mirror.py

-- name: shard_fingerprint
-- $4 has the digests of the kinds' versions.
WITH partition AS (
    SELECT c.oid, relfilenode FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE nspname = $2::text AND relname = ANY($3::text[])
)
SELECT encode(sha256(convert_to(concat_ws('/',
    {epoch},
    $4::text[],
    ARRAY(SELECT xmin::text FROM {schema}.backfill_progress WHERE shard = $1::int ORDER BY kind),
    ARRAY(SELECT xmin::text FROM {schema}.cold_file WHERE shard = $1::int ORDER BY id),
    ARRAY(SELECT xmin::text FROM {schema}.checksum_layout ORDER BY id),
    ARRAY(SELECT concat_ws(' ', relfilenode, attname, atttypid, atttypmod)
          FROM partition JOIN pg_attribute ON attrelid = oid AND attnum > 0
          ORDER BY oid, attnum)), 'UTF8')), 'hex')

-- name: updates
SELECT coalesce(sum(pg_stat_get_tuples_updated(c.oid)), 0)::bigint
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE nspname = $1::text AND relname = ANY($2::text[])

-- name: create_copy
-- With the constraint, attaching it needs no scan.
CREATE TABLE {copy} (
    LIKE {parent} INCLUDING DEFAULTS INCLUDING CONSTRAINTS INCLUDING STORAGE INCLUDING COMPRESSION,
    UNIQUE (origin_id, revision, id),
    CONSTRAINT only_its_shard CHECK (shard IS NOT NULL AND shard = {shard})
)

-- name: is_attached
SELECT relispartition FROM pg_class WHERE oid = $1::text::regclass

-- name: attach
ALTER TABLE {parent} ATTACH PARTITION {copy} FOR VALUES IN ({shard});
ALTER TABLE {copy} DROP CONSTRAINT only_its_shard

-- name: row_fingerprint
-- This tells two versions of a revision apart. The checksum stands for the content.
concat_ws(' ', v.archived_at, v.etalon_id, {checksum})

-- name: list
-- With sequential scans off this is a scan of a range of ctids, which goes in their order.
SELECT bool_or(num_nulls(origin_id, revision, id) > 0), array_agg(place), array_agg(size),
       array_agg(origin_id)::text, array_agg(revision)::text, array_agg(id)::text, array_agg(fingerprint)::text
FROM (SELECT v.ctid::text AS place, {size} AS size, v.origin_id, v.revision, v.id, {fingerprint} AS fingerprint
      FROM {table} v
      WHERE v.ctid > {after}::tid
      LIMIT {limit}) AS next

-- name: unmatched
SELECT wanted.n - 1, v.ctid::text
FROM unnest($1::text::uuid[], $2::text::bigint[], $3::text::uuid[], $4::text::text[])
     WITH ORDINALITY AS wanted(origin_id, revision, id, fingerprint, n)
LEFT JOIN LATERAL (SELECT v.ctid, {fingerprint} AS fingerprint FROM {table} v
                   WHERE v.origin_id = wanted.origin_id AND v.revision = wanted.revision AND v.id = wanted.id
                   OFFSET 0) AS v ON true
WHERE v.fingerprint IS DISTINCT FROM wanted.fingerprint
ORDER BY 1

-- name: nth_origin
SELECT origin_id FROM {table} WHERE {rows} ORDER BY origin_id OFFSET {skipped} LIMIT 1

-- name: digest
SELECT count(*), sum(('x' || left(encode(sha256(convert_to(ROW({columns})::text, 'UTF8')), 'hex'), 16))::bit(64)::bigint)
FROM {table}
WHERE {rows}

-- name: copy_out
COPY (SELECT {columns} FROM {table} v WHERE {rows}) TO STDOUT (FORMAT binary)

-- name: copy_in
COPY {table} ({columns}) FROM STDIN (FORMAT binary)

-- name: pages
SELECT coalesce(pg_relation_size(c.oid) / current_setting('block_size')::int, 0)
FROM unnest($2::text[]) WITH ORDINALITY AS wanted(name, n)
LEFT JOIN pg_class c ON relname = name AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1::text)
ORDER BY n

-- ==== journal.py

-- name: journal_times
-- A heartbeat is as old by this node's clock as it was by the other's when the copying began.
UPDATE {schema}.batch_job_execution
SET last_updated = clock_timestamp() - ($1::timestamptz - last_updated), paced_until = NULL
WHERE status = 'STARTED'

-- name: journal_ids
SELECT setval(pg_get_serial_sequence($1, 'job_execution_id'), max(job_execution_id))
FROM {schema}.batch_job_execution
