-- ==== archive.py

-- name: read
-- The row is read as JSON because its columns depend on the format version.
SELECT to_jsonb(marker) FROM {schema}.archive_marker marker

-- name: create
INSERT INTO {schema}.archive_marker (format_version, shards, store_addresses, node_id) VALUES ($1, $2, $3, $4)

-- name: store
UPDATE {schema}.archive_marker SET store_addresses = $1, shards = $2

-- name: place
UPDATE {schema}.archive_marker
SET placed_nodes = $1, placed_addresses = $2, placement = $3, own_addresses = ARRAY[$4::text]
WHERE placement IS NULL

-- ==== addresses.py

-- name: addresses
SELECT own_addresses, adopted_addresses FROM {schema}.archive_marker {lock}

-- name: set_addresses
UPDATE {schema}.archive_marker SET own_addresses = $1::text[], adopted_addresses = $2::text[]

-- ==== placement.py

-- name: parts
SELECT part, generation, p.node_id, address, state, token, receiver_id, receiver_address, progress,
       p.node_id = marker.node_id
FROM {schema}.moved_part p, {schema}.archive_marker marker
WHERE $1::int IS NULL OR part = $1

-- name: locate
INSERT INTO {schema}.moved_part AS known (part, generation, node_id, address) VALUES ($1, $2, $3, $4)
ON CONFLICT (part) DO UPDATE
SET (generation, node_id, address) = (excluded.generation, excluded.node_id, excluded.address)
WHERE known.generation < excluded.generation

-- name: enter
SELECT {lock}, EXISTS (SELECT FROM pg_class
                       WHERE relname = 'moved_part'
                         AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $3))

-- name: lock_to_write
pg_advisory_xact_lock_shared($1::int, $2::int) IS NOT NULL

-- name: lock_to_read
pg_try_advisory_xact_lock_shared($1::int, $2::int)

-- name: no_lock
num_nulls($1::int, $2::int) = 0

-- name: may_lock
SELECT has_function_privilege('pg_try_advisory_xact_lock_shared(int, int)', 'EXECUTE')

-- ==== salvage.py

-- name: salvage_out
COPY (SELECT {values} FROM {by_key}) TO STDOUT (FORMAT binary)

-- name: salvage_in
COPY {vistory} ({columns}) FROM STDIN (FORMAT binary)

-- name: salvage_counts
SELECT v.archive_operation_id, count(*) FROM {by_key} GROUP BY 1 ORDER BY 1

-- ==== transfer.py

-- name: transfer_lock
SELECT FROM {schema}.moved_part WHERE part = $1 FOR UPDATE

-- name: transfer_state
UPDATE {schema}.moved_part
SET (state, token, receiver_id, receiver_address) = ($2::text, $3::uuid, $4::uuid, $5::text),
    progress = CASE WHEN $2::text IN ('copying', 'ready') THEN progress END
WHERE part = $1

-- name: transfer_progress
UPDATE {schema}.moved_part SET progress = $2 WHERE part = $1

-- name: delete_some
DELETE FROM {table} WHERE ctid = ANY(ARRAY(SELECT ctid FROM {table} WHERE {rows} LIMIT {limit}))

-- ==== access.py

-- name: access
WITH object(owner, acl) AS (
    SELECT nspowner, coalesce(nspacl, acldefault('n', nspowner))
    FROM pg_namespace
    WHERE nspname = $1::text AND $2::text IS NULL
    UNION ALL
    SELECT relowner, coalesce(relacl, acldefault('r', relowner))
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE nspname = $1::text AND relname = $2::text
)
SELECT pg_get_userbyid(owner)::text, array_agg(rolname::text), array_agg(privilege_type)
FROM object LEFT JOIN aclexplode(acl) ON true LEFT JOIN pg_roles r ON r.oid = grantee
GROUP BY owner

-- name: grants
-- An older server does not know every privilege of a newer one.
SELECT format('GRANT %s ON %s TO %s', privilege, object, coalesce(quote_ident(role), 'PUBLIC'))
FROM unnest($3::text[], $4::text[]) AS given(role, privilege),
     (SELECT format('SCHEMA %I', nspname), nspowner, 'n'::"char", nspacl
      FROM pg_namespace
      WHERE nspname = $1::text AND $2::text IS NULL
      UNION ALL
      SELECT format('%I.%I', nspname, relname), relowner, 'r', relacl
      FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
      WHERE nspname = $1::text AND relname = $2::text) AS target(object, owner, type, acl)
WHERE pg_has_role(owner, 'USAGE') AND (role IS NULL OR role IN (SELECT rolname FROM pg_roles))
  AND privilege IN (SELECT privilege_type FROM aclexplode(acldefault(type, owner)))
  AND NOT EXISTS (SELECT FROM aclexplode(coalesce(acl, acldefault(type, owner)))
                  WHERE privilege_type = privilege
                    AND grantee = coalesce((SELECT oid FROM pg_roles WHERE rolname = role), 0))

-- name: new_owner
SELECT format('ALTER TABLE %s OWNER TO %I', c.oid::regclass, rolname)
FROM pg_class c, pg_roles r
WHERE c.oid = ANY($2::text[]::regclass[]) AND rolname = $1 AND c.relowner <> r.oid AND pg_has_role(r.oid, 'USAGE')
  AND has_schema_privilege(r.oid, c.relnamespace, 'CREATE')

-- name: not_ours
SELECT nspname::text, relname::text, relowner::regrole::text
FROM unnest($1::text[], $2::text[]) AS wanted(schema_name, table_name)
JOIN pg_namespace n ON n.nspname = wanted.schema_name
JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = wanted.table_name
WHERE NOT pg_has_role(relowner, 'USAGE')

-- ==== columns.py

-- name: create_table
CREATE TABLE {table} (
    {columns},
    archived_at timestamptz NOT NULL DEFAULT now(),
    archive_operation_id text NOT NULL,
    etalon_id uuid NOT NULL,
    etalon_name text NOT NULL,
    archive_checksum bigint
) PARTITION BY LIST (shard)

-- name: create_partition
CREATE TABLE {partition} PARTITION OF {table} (UNIQUE (origin_id, revision, id)) FOR VALUES IN ({shard})

-- name: add_column
ALTER TABLE {table} ADD COLUMN {column} {type};
INSERT INTO {schema}.added_column (kind, name) VALUES ({kind}, {name})
ON CONFLICT (kind, name) DO UPDATE SET added_at = excluded.added_at

-- name: retype_column
ALTER TABLE {table} ALTER COLUMN {column} TYPE {type} USING {column}::{type}

-- name: no_statistics
-- The planner's statistics quote values, and would keep them after a purge.
ALTER TABLE {table} ALTER COLUMN {column} SET STATISTICS 0

-- name: keep_writers_out
LOCK TABLE {table} IN SHARE MODE

-- name: altered_value
SELECT true FROM {rows} WHERE {column}::{new}::{old}::text IS DISTINCT FROM {column}::text LIMIT 1

-- name: under_both_names
SELECT coalesce({stored} >> 32, 0), count({old}) > 0, count({new}) > 0,
       bool_or({old}::text IS DISTINCT FROM {new}::text), coalesce(bool_or({old}::text <> {new}::text), false)
FROM {rows}
GROUP BY 1

-- name: new_has_values
SELECT true FROM {rows} WHERE {new} IS NOT NULL LIMIT 1

-- name: take_values_of_new
ALTER TABLE {table} ALTER COLUMN {old} TYPE {type} USING coalesce({old}::{type}, {new})

-- name: rename
ALTER TABLE {table} DROP COLUMN IF EXISTS {new};
ALTER TABLE {table} RENAME COLUMN {old} TO {new}

-- name: forget_added
DELETE FROM {schema}.added_column WHERE kind = {kind} AND name IN ({old_name}, {new_name}) RETURNING name, added_at

-- name: record_added
INSERT INTO {schema}.added_column (kind, name, added_at) VALUES ({kind}, {new_name}, $1)

-- ==== table.py

-- name: oldest_partition
SELECT relname::text FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid
WHERE inhparent = $1::text::regclass
ORDER BY c.oid
LIMIT 1

-- ==== lost_partitions.py

-- name: partitions_in_catalog
-- For each shard: whether the parent exists, its partition for that shard, the table with our name, and that one's parent.
WITH tables AS NOT MATERIALIZED (
    SELECT c.oid, ARRAY[nspname, relname]::text[] AS name, relname, nspname, relpartbound
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
), parent AS MATERIALIZED (
    SELECT oid FROM tables WHERE nspname = $1::text::name AND relname = $2::text::name
), attached AS MATERIALIZED (
    SELECT name, pg_get_expr(relpartbound, 0) AS bound
    FROM tables JOIN pg_inherits ON inhrelid = oid
    WHERE inhparent = (SELECT oid FROM parent)
)
SELECT EXISTS (SELECT FROM parent),
       (SELECT name FROM attached WHERE replace(bound, '''', '') = format('FOR VALUES IN (%s)', shard)),
       namesake.name,
       (SELECT name FROM tables JOIN pg_inherits ON inhparent = oid WHERE inhrelid = namesake.oid LIMIT 1)
FROM unnest($3::int[]) WITH ORDINALITY AS wanted(shard, n)
LEFT JOIN LATERAL (SELECT * FROM tables
                   WHERE nspname = $1::text::name AND relname = ($2::text || '_p' || shard)::name OFFSET 0) AS namesake ON true
ORDER BY n

-- name: counted_partitions
-- No vacuum removes a row that this statement's snapshot counts, so an empty file proves a loss. The size takes a
-- lock, so it is read only where the catalog knows of no pages.
SELECT shard, revisions,
       coalesce((SELECT CASE WHEN relpages = 0 AND relkind = 'r' THEN pg_relation_size(oid) = 0 END
                 FROM pg_class
                 WHERE relname = ($2::text || '_p' || shard)::name
                   AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1::text::name)), false)
FROM (SELECT shard, sum(revisions)::bigint AS revisions FROM {schema}.archived_count WHERE kind = $3 GROUP BY 1) AS counted
WHERE revisions > 0

-- name: rename_table
ALTER TABLE {table} RENAME TO {name}

-- name: move_table
ALTER TABLE {table} SET SCHEMA {schema}

-- name: attach_partition
ALTER TABLE {table} ATTACH PARTITION {vistory} FOR VALUES IN ({shard})

-- name: create_parent_like
CREATE TABLE IF NOT EXISTS {table} (LIKE {vistory} INCLUDING DEFAULTS) PARTITION BY LIST (shard)

-- name: give_up_count
UPDATE {schema}.archived_count SET revisions = 0 WHERE kind = {kind} AND shard = {shard}

-- name: give_up_checksums
DELETE FROM {schema}.backfilled_checksum WHERE kind = {kind} AND shard = {shard}

-- name: give_up_origins
DELETE FROM {schema}.archived_origin WHERE kind = {kind} AND shard = {shard}
    AND NOT EXISTS (SELECT FROM {schema}.frozen_origin f WHERE f.shard = {shard} AND f.origin_id = archived_origin.origin_id)

-- ==== version.py

-- name: shard_version
SELECT coalesce(sum(revisions), 0)::bigint, array_agg(xmin::text::bigint ORDER BY operation_id)
FROM {schema}.archived_count
WHERE kind = {kind} AND shard = {shard}

-- name: advance_version
-- A transaction gets its id at its first write. Both branches read `own` before they can cause that themselves.
WITH own AS MATERIALIZED (
    SELECT pg_current_xact_id_if_assigned() IS NOT NULL AS has_written,
           coalesce($1::text, min(operation_id)) AS operation_id
    FROM {schema}.archived_count
    WHERE kind = {kind} AND shard = {shard}
), advanced AS (
    INSERT INTO {schema}.archived_count AS counted (kind, shard, operation_id, revisions)
    SELECT {kind}, {shard}, operation_id, 0 FROM own WHERE has_written AND operation_id IS NOT NULL
    ON CONFLICT (kind, shard, operation_id) DO UPDATE SET revisions = counted.revisions
    RETURNING xmin::text::bigint AS xid
), only_locked AS (
    SELECT FROM {schema}.archived_count
    WHERE kind = {kind} AND shard = {shard} AND NOT (SELECT has_written FROM own)
    LIMIT 1
    FOR KEY SHARE
)
SELECT xid FROM advanced UNION ALL SELECT NULL FROM only_locked

-- ==== partition.py

-- name: copy_in
COPY {vistory} ({columns}, archive_operation_id, etalon_id, etalon_name, archive_checksum) FROM STDIN (FORMAT binary)

-- name: before_batch
SELECT {epoch},
       (SELECT min(id) FROM {schema}.checksum_layout WHERE kind = {kind} AND columns = $1),
       EXISTS (SELECT FROM {schema}.cold_file WHERE (kind, shard, state) = ({kind}, {shard}, 'listed')),
       version.*
FROM ({version}) AS version

-- name: count
INSERT INTO {schema}.archived_count AS counted (kind, shard, operation_id, revisions)
VALUES ({kind}, {shard}, $1, $2)
ON CONFLICT (kind, shard, operation_id) DO UPDATE SET revisions = counted.revisions + excluded.revisions
RETURNING xmin::text::bigint

-- name: by_key
{wanted},
LATERAL (SELECT ctid, xmin, * FROM {vistory}
         WHERE origin_id = wanted.origin_id AND revision = wanted.revision AND id = wanted.id
         OFFSET 0) AS v

-- name: contents
SELECT wanted.n - 1, {digests}, {unknown}, v.xmin::text::bigint
FROM {by_key}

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

-- name: places_of
ARRAY(SELECT v.ctid FROM {by_key})

-- name: delete
WITH gone AS (
    DELETE FROM {vistory} WHERE ctid = ANY({places}) RETURNING origin_id, revision, id, archive_operation_id
), checksums AS (
    DELETE FROM {schema}.backfilled_checksum
    WHERE ctid = ANY(ARRAY(
        SELECT b.ctid
        FROM gone,
             LATERAL (SELECT ctid FROM {schema}.backfilled_checksum
                      WHERE (kind, shard, origin_id, revision, id) = ({kind}, {shard}, gone.origin_id, gone.revision, gone.id)
                      OFFSET 0) AS b
        -- Only a partition of format version 1 has any.
        WHERE EXISTS (SELECT FROM {schema}.backfilled_checksum WHERE (kind, shard) = ({kind}, {shard}))))
)
SELECT archive_operation_id, count(*) FROM gone GROUP BY 1 ORDER BY 1

-- name: forget_origins
DELETE FROM {schema}.archived_origin
WHERE ctid = ANY(ARRAY(
    SELECT o.ctid
    FROM unnest($1::text::uuid[]) AS wanted(id),
         LATERAL (SELECT ctid FROM {schema}.archived_origin
                  WHERE (shard, origin_id, kind) = ({shard}, wanted.id, {kind}) OFFSET 0) AS o
    WHERE ({have_left_table} OR (SELECT true FROM {vistory} WHERE origin_id = wanted.id LIMIT 1) IS NULL)
      AND (SELECT true FROM {schema}.frozen_origin WHERE shard = {shard} AND origin_id = wanted.id LIMIT 1) IS NULL))

-- name: next_origins
SELECT origin_id FROM {schema}.archived_origin
WHERE shard = {shard} AND kind = {kind} AND {after}
ORDER BY origin_id
LIMIT $1

-- name: know_as_added
INSERT INTO {schema}.added_column (kind, name) SELECT {kind}, unnest($1::text[]) ON CONFLICT DO NOTHING

-- name: has_numbers
SELECT wanted.n - 1
FROM unnest($1::text::uuid[], $2::text::bigint[]) WITH ORDINALITY AS wanted(origin_id, revision, n),
     LATERAL (SELECT FROM {vistory} WHERE origin_id = wanted.origin_id AND revision = wanted.revision LIMIT 1) AS v

-- name: know_operations
INSERT INTO {schema}.archived_count (kind, shard, operation_id, revisions)
SELECT {kind}, {shard}, id, 0 FROM unnest($1::text[]) AS id
ON CONFLICT DO NOTHING

-- name: page
SELECT v.origin_id, v.revision, v.id, v.etalon_id, v.etalon_name, {stored_bytes}, {sent_bytes},
       {unknown},
       array_remove(ARRAY[{vanished}]::text[], NULL)
FROM {rows}

-- name: in_key_order
{vistory} v WHERE {conditions} AND num_nulls(v.origin_id, v.revision, v.id) = 0
ORDER BY v.origin_id, v.revision, v.id LIMIT {limit}

-- name: keyless
-- Each branch is a condition on the index, so no other row is read from the heap.
(SELECT * FROM {vistory} v WHERE v.origin_id IS NULL AND {without_origin}
 UNION ALL
 SELECT * FROM {vistory} v WHERE v.origin_id IS NOT NULL AND v.revision IS NULL AND {conditions}
 UNION ALL
 SELECT * FROM {vistory} v WHERE v.origin_id IS NOT NULL AND v.revision IS NOT NULL AND v.id IS NULL AND {conditions}) AS v

-- name: if_value
CASE WHEN {value} IS NOT NULL THEN {name} END

-- name: present
SELECT wanted.n - 1 FROM {by_key}

-- name: copy_out
COPY (SELECT {values} FROM {by_key}) TO STDOUT

-- name: counts
SELECT operation_id, revisions FROM {schema}.archived_count WHERE kind = {kind} AND shard = {shard}

-- name: timeline_of
SELECT {packed} FROM {by_key}

-- name: by_etalon
SELECT origin_id, etalon_id, etalon_name, count(*) FROM {vistory} WHERE origin_id = ANY($1::text::uuid[]) GROUP BY 1, 2, 3

-- name: origins
SELECT origin_id, count(*) FROM {vistory} WHERE {condition} GROUP BY origin_id ORDER BY origin_id LIMIT {limit}

-- name: bytes_on_disk
SELECT pg_total_relation_size($1::text::regclass)

-- name: unfinished
SELECT kind, shard, origin_id, revision, id FROM {schema}.backfill_progress WHERE NOT done

-- name: backfill
INSERT INTO {schema}.backfilled_checksum (kind, shard, origin_id, revision, id, checksum)
SELECT {kind}, {shard}, * FROM unnest($1::text::uuid[], $2::text::int[], $3::text::uuid[], $4::text::bigint[])
ON CONFLICT DO NOTHING

-- name: reached
UPDATE {schema}.backfill_progress SET (origin_id, revision, id, done) = ($1, $2, $3, $4)
WHERE kind = {kind} AND shard = {shard}

-- ==== listed.py

-- name: on_pages
-- A key with a null in it can't be packed. The scan then finds fewer rows than were counted, and the caller goes by index.
-- OFFSET keeps the payloads out of the grouping. Each value costs more to send than its bytes do, so some share one.
SELECT etalon_name, is_chosen, string_agg(listed, '')
FROM (SELECT v.etalon_name, ({chosen}) IS TRUE AS is_chosen,
             uuid_send(v.origin_id) || uuid_send(v.id) || uuid_send(v.etalon_id)
             || (int8send(v.revision::bigint << 32 | {state})
                 || timestamptz_send(coalesce(v.valid_from, '-infinity'))
                 || timestamptz_send(coalesce(v.valid_to, 'infinity')))
             || (timestamptz_send(coalesce(v.create_date, '-infinity'))
                 || int8send(({stored_bytes})::bigint << 32 | ({sent_bytes}))
                 || tidsend(v.ctid)) AS listed
      FROM {vistory} v
      WHERE {on_pages} AND num_nulls(v.origin_id, v.revision, v.id) = 0
      OFFSET 0) AS v
GROUP BY 1, 2

-- name: keys_at
SELECT array_send(array_agg(origin_id)), array_send(array_agg(revision)), array_send(array_agg(id))
FROM {vistory}
WHERE ctid = ANY({places}) AND num_nulls(origin_id, revision, id) = 0

-- ==== checksums.py

-- name: count_unchecked
SELECT count(*) FROM {rows}

-- name: by_layout
SELECT {stored} >> 32, count(*) FROM {rows} GROUP BY 1

-- name: copy_out_summed
COPY (SELECT {values}, v.id, {stored} FROM {rows}) TO STDOUT (FORMAT binary)

-- name: sent_summed
-- COPY takes no parameters. Without its first 8 bytes, a record of one field is what COPY would send for it.
SELECT v.archive_checksum, {fields} FROM {rows}

-- name: sent_field
substring(record_send(ROW({value})) FROM 9)

-- ==== census.py

-- name: census_cache_pages
SELECT setting::int FROM pg_settings WHERE name = 'shared_buffers'

-- name: census_keys
-- Lists all keys in one statement, with a row for each range of pages. A key with a null is only counted.
COPY (
    SELECT piece.*
    FROM generate_series(0, pg_relation_size({name}::regclass) / current_setting('block_size')::int, {pages}) AS page,
         LATERAL (SELECT archive_operation_id::text, count(*),
                         string_agg(tidsend(ctid) || uuid_send(origin_id) || int8send(revision::bigint << 32 | ({stored_bytes}))
                                    || uuid_send(id), '')
                  FROM {vistory} v
                  WHERE ctid >= format('(%s,0)', page)::tid AND ctid < format('(%s,0)', page + {pages})::tid
                  GROUP BY 1) AS piece
) TO STDOUT (FORMAT binary)

-- name: census_between
{vistory} v WHERE v.ctid >= {first}::tid AND v.ctid <= {last}::tid AND (v.origin_id, v.revision, v.id) IS NOT NULL

-- name: census_timeline
SELECT {packed} FROM {rows}

-- ==== layouts.py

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

-- name: relabelled
-- An unknown layout id becomes another unknown id, so that a damaged row still fails its check.
(SELECT (CASE kept >> 32 WHEN 0 THEN 0 {cases} ELSE 2147483647 END::bigint << 32) | (kept & 4294967295)
 FROM (SELECT {checksum} AS kept OFFSET 0) AS stored)

-- name: if_unknown
CASE WHEN v.{column} IS NULL
      AND CASE WHEN {layout} = ANY({layouts}::int[]) THEN {layout} = ANY({lacking}::int[])
               ELSE v.archived_at < {added_at}::timestamptz END
     THEN {name} END

-- ==== lineage.py

-- name: sightings
SELECT DISTINCT * FROM ({sources}) AS seen(kind, origin_id, etalon_id, name, record_id, initial_owner)
WHERE ({condition}) AND kind = ANY($2::text[])

-- name: in_table
SELECT kind, origin_id, etalon_id, etalon_name, record_id, initial_owner FROM {schema}.archived_origin
WHERE shard = ANY({shards}::int[])

-- name: in_partition
SELECT {kind}::text, origin_id, etalon_id, etalon_name, NULL::uuid, NULL::uuid FROM {vistory} WHERE origin_id IS NOT NULL

-- name: with_external_id
SELECT source_system, origin_id, etalon_id, etalon_name, record_id, initial_owner FROM {schema}.archived_origin
WHERE shard = ANY({shards}::int[]) AND kind = {kind} AND external_id = $1::text

-- name: source_systems
SELECT origin_id, source_system, external_id FROM {schema}.archived_origin
WHERE shard = ANY({shards}::int[]) AND origin_id = ANY($1::uuid[]) AND source_system IS NOT NULL

-- name: shards_with
SELECT DISTINCT shard FROM {schema}.archived_origin
WHERE shard = ANY({shards}::int[]) AND origin_id = ANY($1::uuid[]) AND kind = {kind}

-- name: under_etalons
etalon_id = ANY($1::uuid[]) OR initial_owner = ANY($1::uuid[])

-- name: of_origins
origin_id = ANY($1::uuid[])

-- name: of_records
record_id = ANY($1::uuid[])

-- ==== history.py

-- name: has
SELECT true FROM {schema}.archive_history WHERE counter = $1 AND token::text = $2

-- name: last
SELECT counter, token::text, to_char(written_at, 'YYYY-MM-DD HH24:MI:SS "UTC"'), revisions
FROM {schema}.archive_history
WHERE $1::numeric IS NULL OR wal_position - '0/0' < $1
ORDER BY counter DESC
LIMIT 1

-- name: revisions
SELECT coalesce(sum(revisions), 0) FROM {schema}.archived_count WHERE shard <> ALL($1::int[])

-- name: advance
WITH last AS (SELECT counter, written_at FROM {schema}.archive_history ORDER BY counter DESC LIMIT 1)
INSERT INTO {schema}.archive_history (counter, revisions)
SELECT coalesce((SELECT counter FROM last), 0) + 1, $1
WHERE $2::float8 = 0 OR NOT EXISTS (SELECT FROM last WHERE written_at > now() - make_interval(secs => $2))

-- ==== frozen.py

-- name: cold_file_columns
f.bytes, f.sha256, f.revisions, f.uncompressed_bytes, f.first_origin, f.last_origin, f.operations, f.columns,
f.id, f.name, f.xmin::text::bigint

-- name: cold_listed
SELECT {file} FROM {schema}.cold_file f
WHERE (f.kind, f.shard, f.state) = ({kind}, {shard}, 'listed')
ORDER BY f.first_origin, f.id

-- name: cold_with_origins
SELECT found.revisions, {file}
FROM (SELECT file_id, sum(revisions) AS revisions
      FROM unnest($1::text::uuid[]) AS wanted(id),
           LATERAL (SELECT * FROM {schema}.frozen_origin WHERE shard = {shard} AND origin_id = wanted.id OFFSET 0) AS o
      GROUP BY 1) AS found,
     LATERAL (SELECT xmin, * FROM {schema}.cold_file WHERE id = found.file_id OFFSET 0) AS f
WHERE (f.kind, f.state) = ({kind}, 'listed')
ORDER BY f.first_origin, f.id

-- name: cold_counts
SELECT key, sum(value::bigint)::bigint FROM {schema}.cold_file, jsonb_each_text(operations)
WHERE (kind, shard, state) = ({kind}, {shard}, 'listed')
GROUP BY 1

-- name: cold_origins
SELECT origin_id, sum(revisions) FROM {schema}.frozen_origin
WHERE shard = {shard} AND {condition}
  -- The kinds of a schema share frozen_origin. Without this, a kind with no file would read the others' rows.
  AND EXISTS (SELECT FROM {schema}.cold_file WHERE (kind, shard) = ({kind}, {shard}))
  AND (file_id IN (SELECT id FROM {schema}.cold_file WHERE (kind, shard) = ({kind}, {shard}))) IS TRUE
GROUP BY origin_id ORDER BY origin_id LIMIT {limit}

-- name: cold_origins_among
SELECT wanted.id
FROM unnest($1::text::uuid[]) AS wanted(id),
     LATERAL (SELECT file_id FROM {schema}.frozen_origin WHERE shard = {shard} AND origin_id = wanted.id OFFSET 0) AS o
WHERE (SELECT kind FROM {schema}.cold_file WHERE id = o.file_id) = {kind}

-- name: cold_indexed
-- A file whose row in cold_file is gone has no known kind. Relations share a schema with records, so such a
-- file is reported only for the records.
SELECT file_id, revisions
FROM (SELECT file_id, sum(revisions) AS revisions FROM {schema}.frozen_origin WHERE shard = {shard} GROUP BY 1) AS o
WHERE coalesce((SELECT kind = {kind} FROM {schema}.cold_file WHERE id = o.file_id), {kind} <> 'relation')

-- name: cold_unlisted
SELECT id, name, state, job_execution_id FROM {schema}.cold_file
WHERE (kind, shard) = ({kind}, {shard}) AND state <> 'listed'

-- name: cold_state
SELECT state FROM {schema}.cold_file WHERE id = $1

-- name: cold_record
INSERT INTO {schema}.cold_file (id, kind, shard, name, job_execution_id)
SELECT $1::uuid, {kind}, {shard}, $2::text, $3::bigint
WHERE NOT EXISTS (SELECT FROM {schema}.cold_file WHERE (kind, shard, name) = ({kind}, {shard}, $2))
ON CONFLICT DO NOTHING

-- name: cold_list
UPDATE {schema}.cold_file
SET (state, changed_at, bytes, sha256, revisions, uncompressed_bytes, first_origin, last_origin, operations, columns)
    = ('listed', now(), $2, $3, $4, $5, $6, $7, $8, $9)
WHERE id = $1

-- name: cold_index
INSERT INTO {schema}.frozen_origin (origin_id, file_id, shard, revisions, numbers)
SELECT origin_id::uuid, $1::uuid, {shard}, sum(revisions), range_agg(int8range(lowest, highest, '[]'))
FROM unnest($2::text[], $3::int8[], $4::int8[], $5::int8[]) AS span(origin_id, lowest, highest, revisions)
GROUP BY 1
ORDER BY 1

-- name: cold_replace
UPDATE {schema}.cold_file SET (state, changed_at) = ('replaced', now())
WHERE id = $1 AND state = 'listed' AND xmin::text::bigint = $2

-- name: cold_unindex
DELETE FROM {schema}.frozen_origin WHERE shard = {shard} AND origin_id BETWEEN $2 AND $3 AND file_id = $1

-- name: cold_end_writing
UPDATE {schema}.cold_file SET (state, changed_at) = ($2, now()) WHERE id = ANY($1::text::uuid[]) AND state = 'writing'

-- name: cold_forget
-- The writer of an abandoned file may still finish it. So its row stays a day, and we delete the file again.
DELETE FROM {schema}.cold_file
WHERE id = ANY($1::text::uuid[])
  AND (state = 'replaced' OR state = 'abandoned' AND changed_at < now() - interval '1 day')

-- name: cold_disown
DELETE FROM {schema}.cold_file WHERE id = ANY($1::text::uuid[]) AND state <> 'listed'

-- name: cold_having
SELECT o.file_id, array_agg(wanted.n - 1)
FROM unnest($1::text::uuid[], $2::text::bigint[]) WITH ORDINALITY AS wanted(origin_id, revision, n),
     LATERAL (SELECT file_id FROM {schema}.frozen_origin
              WHERE shard = {shard} AND origin_id = wanted.origin_id AND numbers @> wanted.revision OFFSET 0) AS o
WHERE (SELECT kind FROM {schema}.cold_file WHERE id = o.file_id) = {kind}
  AND EXISTS (SELECT FROM {schema}.cold_file
              WHERE (kind, shard, state) = ({kind}, {shard}, 'listed') AND last_origin >= $3 AND first_origin <= $4)
GROUP BY 1

-- name: cold_revisions
SELECT coalesce(sum(revisions), 0)::bigint FROM {schema}.cold_file WHERE state = 'listed' AND shard <> ALL($1::int[])

-- name: cold_by_shard
SELECT shard, sum(revisions)::bigint FROM {schema}.cold_file WHERE (kind, state) = ($1, 'listed') GROUP BY 1

-- name: cold_prefixes
SELECT DISTINCT split_part(name, '/', 1) FROM {schema}.cold_file

-- name: cold_column_lists
SELECT DISTINCT columns FROM {schema}.cold_file WHERE kind = $1 AND state = 'listed'

-- name: cold_by_columns
SELECT columns, array_agg(id)::text FROM {schema}.cold_file
WHERE (kind, shard, state) = ({kind}, {shard}, 'listed')
GROUP BY 1

-- name: cold_set_columns
UPDATE {schema}.cold_file SET columns = $2 WHERE id = ANY($1::text::uuid[])

-- name: cold_edit_columns
UPDATE {schema}.cold_file SET columns = $3 WHERE kind = $1 AND state = 'listed' AND columns = $2 AND columns <> $3

-- ==== footer.py

-- name: footer_origins
SELECT array_agg(o.origin_id::text), array_agg(etalon_id::text), array_agg(record_id::text), array_agg(initial_owner::text),
       array_agg(etalon_name), array_agg(source_system), array_agg(external_id)
FROM unnest($1::text[]::uuid[]) AS wanted(id),
     LATERAL (SELECT * FROM {schema}.archived_origin WHERE (shard, origin_id, kind) = ({shard}, wanted.id, {kind}) OFFSET 0) AS o

-- name: footer_restore
INSERT INTO {schema}.archived_origin AS old
    (kind, shard, origin_id, etalon_id, record_id, initial_owner, etalon_name, source_system, external_id)
SELECT {kind}, {shard}, *
FROM unnest($1::text[]::uuid[], $2::text[]::uuid[], $3::text[]::uuid[], $4::text[]::uuid[], $5::text[], $6::text[], $7::text[])
ON CONFLICT (shard, origin_id, etalon_id, kind) DO UPDATE
SET (record_id, initial_owner, source_system, external_id) =
    (excluded.record_id, excluded.initial_owner, excluded.source_system, excluded.external_id)
WHERE num_nonnulls(old.record_id, old.initial_owner, old.source_system, old.external_id) = 0

-- ==== frozen_rows.py

-- name: sent_rows
(SELECT {values} FROM unnest({arrays}) AS sent({aliases})) AS v

-- name: frozen_details
SELECT {details} FROM {rows}

-- name: frozen_payloads
SELECT v.origin_id, v.revision, v.id, {payloads} FROM {rows}

-- name: frozen_contents
SELECT v.origin_id, v.revision, v.id, {digests}, {unknown} FROM {rows}

-- name: frozen_timeline
SELECT {packed} FROM {rows}

-- name: in_both_tiers
SELECT v.origin_id, v.revision, v.id, {differ}
FROM {rows},
     LATERAL (SELECT * FROM {vistory} WHERE (origin_id, revision, id) = (v.origin_id, v.revision, v.id) OFFSET 0) AS here

-- name: thaw
WITH thawed AS (
    INSERT INTO {vistory} ({columns}) SELECT {columns} FROM {rows} ON CONFLICT DO NOTHING RETURNING archive_operation_id
)
SELECT archive_operation_id, count(*) FROM thawed GROUP BY 1 ORDER BY 1

-- ==== content.py

-- name: row_version
uuid_hash_extended(v.id, uuid_hash_extended(v.origin_id, v.xmin::text::bigint << 32 # v.revision))
    # coalesce(v.archive_checksum, 0)

-- name: content
COPY (
    SELECT {values} FROM {vistory} v WHERE v.ctid = ANY({places}) AND num_nulls(v.origin_id, v.revision, v.id) = 0
) TO STDOUT (FORMAT binary)

-- name: rows_at
{vistory} v WHERE v.ctid = ANY({places})

-- name: delete_versions
WITH gone AS (
    DELETE FROM {vistory} v WHERE ctid = ANY({places})
    RETURNING origin_id, revision, id, archive_checksum, {version} AS version
), checksums AS (
    -- The frozen rows carry these checksums in their file.
    DELETE FROM {schema}.backfilled_checksum
    WHERE ctid = ANY(ARRAY(
        SELECT b.ctid
        FROM gone,
             LATERAL (SELECT ctid FROM {schema}.backfilled_checksum
                      WHERE (kind, shard, origin_id, revision, id) = ({kind}, {shard}, gone.origin_id, gone.revision, gone.id)
                      OFFSET 0) AS b
        WHERE gone.archive_checksum IS NULL))
)
SELECT count(*), bit_xor(version) FROM gone

-- ==== by_name.py

-- name: by_name
-- Until its backfill is done, an origin of format version 1 has its name only in its revisions.
SELECT coalesce((SELECT etalon_name FROM {schema}.archived_origin
                 WHERE (shard, origin_id, kind) = ({shard}, piece.origin_id, {kind}) LIMIT 1),
                (SELECT etalon_name FROM {vistory} WHERE origin_id = piece.origin_id LIMIT 1), ''),
       sum(revisions)::bigint, count(*), max(origin_id::text COLLATE "C")
FROM ({origins}) AS piece(origin_id, revisions)
GROUP BY 1

-- ==== holdings.py

-- name: size_of_partitions
SELECT coalesce(sum(pg_total_relation_size(c.oid)), 0)::bigint
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = $1 AND c.relname = ANY($2::name[])

-- name: no_files
-- It stands in for cold_file in format version 1.
(SELECT '' AS kind, 0 AS shard, '' AS state, 0 AS revisions, 0 AS bytes, NULL::jsonb AS operations)

-- name: held
-- One statement, so that a revision that is being frozen counts in exactly one tier.
SELECT (SELECT coalesce(sum(revisions), 0)::bigint FROM {schema}.archived_count
        WHERE kind = $1 AND shard = ANY($2::int[])),
       coalesce(sum(revisions), 0)::bigint, coalesce(sum(bytes), 0)::bigint
FROM {files} AS f
WHERE kind = $1 AND shard = ANY($2::int[]) AND state = 'listed'

-- name: held_by_operation
SELECT operation_id, sum(revisions)::bigint
FROM (SELECT kind, shard, operation_id, revisions FROM {schema}.archived_count
      UNION ALL
      SELECT kind, shard, key, value::bigint FROM {files} AS f, jsonb_each_text(operations)
      WHERE state = 'listed') AS both_tiers
WHERE kind = $1 AND shard = ANY($2::int[])
GROUP BY 1
