-- name: page
SELECT v.origin_id, v.revision, v.id, v.etalon_id, v.etalon_name, {stored_bytes}, {sent_bytes},
       {unknown},
       array_remove(ARRAY[{vanished}]::text[], NULL)
FROM {vistory} v
WHERE {conditions}
ORDER BY v.origin_id, v.revision, v.id
LIMIT {limit}

-- name: if_value
CASE WHEN {value} IS NOT NULL THEN {name} END

-- name: present
SELECT wanted.n - 1 FROM {by_key}

-- name: copy_out
COPY (SELECT {values} FROM {by_key}) TO STDOUT

-- name: counts
SELECT operation_id, revisions FROM {schema}.archived_count WHERE kind = {kind} AND shard = {shard}
