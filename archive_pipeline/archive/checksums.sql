-- name: count
SELECT count(*) FROM {rows}

-- name: by_layout
SELECT {stored} >> 32, count(*) FROM {rows} GROUP BY 1

-- name: copy_out
COPY (SELECT {values}, v.id, {stored} FROM {rows}) TO STDOUT (FORMAT binary)

-- name: backfill
INSERT INTO {schema}.backfilled_checksum (kind, shard, origin_id, revision, id, checksum)
SELECT {kind}, {shard}, * FROM unnest($1::text::uuid[], $2::text::int[], $3::text::uuid[], $4::text::bigint[])
ON CONFLICT DO NOTHING
