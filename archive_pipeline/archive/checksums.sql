-- name: find
SELECT min(id) FROM {schema}.checksum_layout WHERE kind = $1 AND columns = $2

-- name: register
INSERT INTO {schema}.checksum_layout (id, kind, columns)
SELECT coalesce(max(id), 0) + 1, $1::text, $2::jsonb FROM {schema}.checksum_layout
HAVING count(*) FILTER (WHERE kind = $1::text AND columns = $2::jsonb) = 0

-- name: layouts
SELECT id, columns FROM {schema}.checksum_layout WHERE kind = $1

-- name: edit
UPDATE {schema}.checksum_layout SET columns = $2 WHERE id = $1

-- name: count
SELECT count(*) FROM {rows}

-- name: stored
coalesce(v.archive_checksum,
         (SELECT checksum FROM {schema}.backfilled_checksum b
          WHERE (b.kind, b.shard, b.origin_id, b.revision, b.id) = ({kind}, {shard}, v.origin_id, v.revision, v.id)))

-- name: by_layout
SELECT {stored} >> 32, count(*) FROM {rows} GROUP BY 1

-- name: copy_out
COPY (SELECT {values}, v.id, {stored} FROM {rows}) TO STDOUT (FORMAT binary)

-- name: backfill
INSERT INTO {schema}.backfilled_checksum (kind, shard, origin_id, revision, id, checksum)
SELECT {kind}, {shard}, * FROM unnest($1::text::uuid[], $2::text::int[], $3::text::uuid[], $4::text::bigint[])
ON CONFLICT DO NOTHING
