-- name: record
INSERT INTO {schema}.archived_origin AS old
    (kind, shard, origin_id, etalon_id, etalon_name, record_id, initial_owner, source_system, external_id)
SELECT {kind}, {shard}, *
FROM unnest($1::text::uuid[], $2::text::uuid[], $3::text[],
            $4::text::uuid[], $5::text::uuid[], $6::text::text[], $7::text::text[])
ON CONFLICT (shard, origin_id, etalon_id, kind) DO UPDATE
SET (record_id, initial_owner, source_system, external_id) =
    (excluded.record_id, excluded.initial_owner, excluded.source_system, excluded.external_id)
WHERE num_nonnulls(excluded.record_id, excluded.initial_owner, excluded.source_system, excluded.external_id) > 0
  AND (old.record_id, old.initial_owner, old.source_system, old.external_id) IS DISTINCT FROM
      (excluded.record_id, excluded.initial_owner, excluded.source_system, excluded.external_id)

-- name: sightings
SELECT DISTINCT * FROM ({sources}) AS seen(kind, origin_id, etalon_id, name, record_id, initial_owner)
WHERE ({condition}) AND kind = ANY($2::text[])

-- name: in_table
SELECT kind, origin_id, etalon_id, etalon_name, record_id, initial_owner FROM {schema}.archived_origin

-- name: in_partition
SELECT {kind}::text, origin_id, etalon_id, etalon_name, NULL::uuid, NULL::uuid FROM {vistory}

-- name: under_etalons
etalon_id = ANY($1::uuid[]) OR initial_owner = ANY($1::uuid[])

-- name: of_origins
origin_id = ANY($1::uuid[])

-- name: of_records
record_id = ANY($1::uuid[])
