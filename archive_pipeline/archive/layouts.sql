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

-- name: stored
coalesce(v.archive_checksum,
         (SELECT checksum FROM {schema}.backfilled_checksum b
          WHERE (b.kind, b.shard, b.origin_id, b.revision, b.id) = ({kind}, v.shard, v.origin_id, v.revision, v.id)))

-- name: added
SELECT name, added_at::text FROM {schema}.added_column WHERE kind = $1

-- name: if_unknown
CASE WHEN v.{column} IS NULL
      AND CASE WHEN {layout} = ANY({layouts}::int[]) THEN {layout} = ANY({lacking}::int[])
               ELSE v.archived_at < {added_at}::timestamptz END
     THEN {name} END
