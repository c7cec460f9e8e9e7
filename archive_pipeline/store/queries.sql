-- ==== store.py

-- name: shard_count
SELECT shards_number FROM {}

-- name: partition_count
-- One more than the highest shard that has a partition here. A foreign one counts, as it shows that the
-- shard exists.
SELECT coalesce(max(substring(pg_get_expr(part.relpartbound, 0) FROM '^FOR VALUES IN \(''?(\d+)''?\)$')::int) + 1, 0)
FROM pg_class parent
JOIN pg_namespace parent_schema ON parent_schema.oid = parent.relnamespace
JOIN pg_inherits i ON i.inhparent = parent.oid
JOIN pg_class part ON part.oid = i.inhrelid
WHERE parent_schema.nspname = $1 AND parent.relname = $2

-- name: schemas_with
SELECT n.nspname::text
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relname = ANY($1::name[]) AND c.relkind IN ('p', 'r')
GROUP BY n.nspname
HAVING count(*) = cardinality($1::name[])

-- name: local_partitions
-- Ordinary tables that hold exactly one shard. A bound has no column in it, so pg_get_expr is given
-- no table, and waits for no lock.
SELECT parent.relname::text,
       substring(pg_get_expr(part.relpartbound, 0) FROM '^FOR VALUES IN \(''?(\d+)''?\)$')::int,
       part_schema.nspname::text,
       part.relname::text
FROM pg_class parent
JOIN pg_namespace parent_schema ON parent_schema.oid = parent.relnamespace
JOIN pg_inherits i ON i.inhparent = parent.oid
JOIN pg_class part ON part.oid = i.inhrelid AND part.relkind = 'r'
JOIN pg_namespace part_schema ON part_schema.oid = part.relnamespace
WHERE parent_schema.nspname = $1 AND parent.relname = ANY($2::name[])

-- ==== scopes.py

-- name: first_etalons
-- ORDER BY makes the planner use the index on lsn, and no other that begins with the shard.
SELECT name, lsn,
       (SELECT {source} FROM {etalons} e WHERE e.shard = {shard} AND e.lsn >= first.lsn ORDER BY e.lsn LIMIT 1)
FROM (SELECT name::text, min(lsn) AS lsn FROM {etalons} WHERE name IS NOT NULL GROUP BY name) AS first

-- name: sources
SELECT lsn, etalon_id_from
FROM {etalons}
WHERE shard = {shard} AND name::text = $1 AND lsn > $2::bigint
ORDER BY lsn
LIMIT $3::bigint

-- name: registries
SELECT wanted.id, e.name::text
FROM unnest($1::uuid[]) AS wanted(id), LATERAL (SELECT name FROM {etalons} WHERE id = wanted.id OFFSET 0) AS e

-- name: names_after
SELECT name::text, max(lsn)
FROM (SELECT name, lsn FROM {etalons}
      WHERE shard = {shard} AND lsn > $1::bigint ORDER BY lsn LIMIT 50000) AS next
GROUP BY name

-- ==== blocks.py

-- name: extent
SELECT (SELECT lsn FROM {etalons} WHERE shard = {shard} AND lsn IS NOT NULL ORDER BY lsn LIMIT 1),
       (SELECT lsn FROM {etalons} WHERE shard = {shard} AND lsn IS NOT NULL ORDER BY lsn DESC LIMIT 1),
       pg_relation_size($1::text::regclass)

-- name: span_end
SELECT max(lsn)
FROM (SELECT lsn FROM {etalons}
      WHERE shard = {shard} AND lsn > $1::bigint AND lsn <= $2::bigint
      ORDER BY lsn LIMIT $3::bigint) AS block

-- name: count_revisions
-- Subqueries in the select list leave the planner no join order to get wrong.
SELECT name,
       count(*),
       coalesce(sum(revisions), 0)::bigint,
       array_send(array_agg(id) FILTER (WHERE revisions > $4::bigint)),
       array_send(array_agg(revisions) FILTER (WHERE revisions > $4::bigint))
FROM (
    SELECT e.id,
           coalesce(e.name::text, '') COLLATE "C" AS name,
           (SELECT sum((SELECT count(*) FROM {vistory} v WHERE v.origin_id = o.id)::int)
            FROM {origins} o WHERE o.etalon_id = e.id) AS revisions
    FROM {etalons} e
    WHERE e.shard = {shard} AND e.lsn > $1::bigint AND e.lsn <= $2::bigint
      AND ($3::text[] IS NULL OR e.name::text = ANY($3::text[]))
      -- With `= ANY`, the array's text would be parsed again for each etalon.
      AND ($5::text IS NULL OR e.lsn IN (SELECT unnest($5::text::bigint[])))
    ORDER BY e.lsn
    OFFSET 0
) AS counted
GROUP BY name

-- name: load
-- OFFSET 0 keeps the lateral subquery a nested loop over an index.
WITH origin AS MATERIALIZED (
    SELECT o.id, (e.number - 1)::int AS etalon, o.ctid AS tid, o.is_enrichment
    FROM unnest($1::text::uuid[]) WITH ORDINALITY AS e(id, number),
         LATERAL (SELECT id, ctid, {is_enrichment} AS is_enrichment
                  FROM {origins} o WHERE etalon_id = e.id OFFSET 0) AS o
)
SELECT (SELECT string_agg(uuid_send(id) || int4send(etalon) || tidsend(tid) || boolsend(is_enrichment), '') FROM origin),
       {narrow}
FROM {vistory} v
WHERE v.origin_id = ANY(ARRAY(SELECT id FROM origin))

-- ==== parts.py

-- name: narrow
-- Each value costs the server more to send than its bytes do, so small values are packed in pairs.
string_agg(
    uuid_send(v.origin_id)
    || int8send(v.revision::bigint << 32 | {state})
    || timestamptz_send(coalesce(v.valid_from, '-infinity'))
    || timestamptz_send(coalesce(v.valid_to, 'infinity'))
    || timestamptz_send(coalesce(v.create_date, '-infinity'))
    || int8send(({stored_bytes})::bigint << 32 | ({sent_bytes}))
    || tidsend(v.ctid)
    || xidsend(v.xmin),
    ''),
length(xidsend('0'))

-- ==== scan.py

-- name: scan_etalons
SELECT coalesce(name::text, '') COLLATE "C", string_agg(uuid_send(id), '')
FROM {etalons}
WHERE ctid >= $1::text::tid AND ctid < $2::text::tid AND lsn > $3::bigint AND lsn <= $4::bigint
  AND ($5::text[] IS NULL OR name::text = ANY($5::text[]))
GROUP BY 1

-- name: scan_origins
SELECT string_agg(uuid_send(id) || uuid_send(etalon_id) || tidsend(ctid) || boolsend({is_enrichment}), '')
FROM {origins} o
WHERE ctid >= $1::text::tid AND ctid < $2::text::tid

-- name: scan_vistory
SELECT {narrow} FROM {vistory} v WHERE v.ctid >= $1::text::tid AND v.ctid < $2::text::tid

-- ==== changes.py

-- name: change_baseline
-- The sessions are looked at before the counters, so that one which reports in between is seen in either.
-- Autovacuum has no user.
-- A role may have the counters off, and under one setting a transaction keeps seeing those that it first saw.
SELECT (SELECT ARRAY[bool_or(application_name <> $2),
                     bool_or(application_name <> $2 OR pid <> ALL($3::int[]))
                     OR EXISTS (SELECT FROM pg_db_role_setting, unnest(setconfig) AS setting WHERE setting ^@ 'track_counts=')
                     OR current_setting('stats_fetch_consistency', true) IS NOT DISTINCT FROM 'snapshot']
        FROM pg_stat_activity
        WHERE datname = current_database() AND usesysid IS NOT NULL
          AND (state IS DISTINCT FROM 'idle' OR state_change > clock_timestamp() - interval '15 s')),
       concat_ws(' ', {epoch},
                 (SELECT extract(epoch FROM stats_reset) FROM pg_stat_database WHERE datname = current_database()),
                 ARRAY(SELECT pg_relation_filepath(unnest($1::text[]::regclass[])))),
       pg_snapshot_xmin(pg_current_snapshot())::text::bigint,
       pg_snapshot_xmax(pg_current_snapshot())::text::bigint,
       ARRAY(SELECT ARRAY[pg_stat_get_tuples_inserted(part), pg_stat_get_tuples_updated(part), pg_stat_get_tuples_deleted(part)]
             FROM unnest($1::text[]::regclass[]) AS part
             WHERE current_setting('track_counts')::bool),
       ARRAY(SELECT pg_relation_size(unnest($1::text[]::regclass[])) / current_setting('block_size')::int)

-- name: is_written_since
-- A frozen row keeps its xmin, which after a wraparound may seem to lie in the future. No writer that we can see
-- is beyond the snapshot's xmax, so the first bound leaves those out. A frozen row can still pass for a new one.
age(xmin) BETWEEN (SELECT age(xid(pg_snapshot_xmax(pg_current_snapshot())))) AND (SELECT age({xid}::xid))

-- name: moment
-- The inverse of `to_microseconds`. Seconds and microseconds are added apart, so that no float rounds them.
(timestamptz '2000-01-01 UTC' + {0} / 1000000 * interval '1 s' + {0} % 1000000 * interval '1 us')

-- name: written_etalons
SELECT string_agg(uuid_send(id), ''), NULL
FROM {etalons}
WHERE ctid >= $1::text::tid AND ctid < $2::text::tid AND {is_new}

-- name: written_origins
SELECT string_agg(uuid_send(etalon_id), ''), NULL
FROM {origins}
WHERE ctid >= $1::text::tid AND ctid < $2::text::tid AND {is_new}

-- name: written_vistory
SELECT string_agg((SELECT uuid_send(etalon_id) FROM {origins} WHERE shard = {shard} AND id = origin_id LIMIT 1), '')
           FILTER (WHERE is_due),
       timestamptz_send(min(next_created))
FROM (
    SELECT origin_id,
           bool_or({is_new} OR create_date < {until}) AS is_due,
           min(create_date) FILTER (WHERE create_date >= {until}) AS next_created
    FROM (SELECT xmin, origin_id, create_date
          FROM {vistory}
          WHERE ctid >= $1::text::tid AND ctid < $2::text::tid AND ({is_new} OR create_date >= {since})
          OFFSET 0) AS v
    GROUP BY origin_id
) AS by_origin

-- name: lsns_of
SELECT uuid_send(wanted.id), e.lsn
FROM unnest($1::text::uuid[]) AS wanted(id),
     LATERAL (SELECT lsn, name FROM {etalons} WHERE id = wanted.id OFFSET 0) AS e
WHERE e.lsn IS NOT NULL AND ($2::text[] IS NULL OR e.name::text = ANY($2::text[]))

-- name: etalons_beyond
SELECT string_agg(uuid_send(id), '')
FROM (SELECT id FROM {etalons} WHERE shard = {shard} AND lsn > $1::bigint ORDER BY lsn LIMIT $2::bigint) AS e

-- ==== writes.py

-- name: owners_at
SELECT string_agg(uuid_send(id) || uuid_send(etalon_id), '') FROM {origins}
WHERE ctid = ANY((SELECT {ctids}::tid[])::tid[])

-- name: is_wanted
v.ctid = wanted.tid
AND uuid_send(v.origin_id) || int4send(v.revision) || int8send(v.xmin::text::bigint)
    = substr({guards}, wanted.n::int * 28 - 27, 28)

-- name: delete
-- The subquery spares the planner an estimate for each ctid. The keys come in heap order.
WITH gone AS (
    DELETE FROM {vistory} v
    WHERE v.ctid = ANY((SELECT {ctids}::tid[])::tid[]) AND v.xmin = ANY({writers}::xid[])
    RETURNING origin_id, revision
)
SELECT string_agg(uuid_send(origin_id), ''), string_agg(int4send(revision), '') FROM gone

-- name: copy_out
-- In binary, an enum is its text.
COPY (
    SELECT {columns} FROM {vistory} v
    WHERE v.ctid = ANY((SELECT {ctids}::tid[])::tid[]) AND v.xmin = ANY({writers}::xid[])
) TO STDOUT (FORMAT binary)

-- name: present
SELECT wanted.n - 1
FROM unnest({ctids}::tid[]) WITH ORDINALITY AS wanted(tid, n), {vistory} v
WHERE {is_wanted}

-- name: lock
SELECT wanted.n - 1, v.origin_id, v.revision, v.id
FROM unnest({ctids}::tid[]) WITH ORDINALITY AS wanted(tid, n), {vistory} v
WHERE {is_wanted}
FOR UPDATE OF v SKIP LOCKED

-- name: contents
SELECT wanted.n - 1, {digests}
FROM unnest({ctids}::tid[]) WITH ORDINALITY AS wanted(tid, n), {vistory} v
WHERE {is_wanted}

-- name: copy_in
COPY {vistory} ({columns}) FROM STDIN

-- name: takes_plain_inserts
-- COPY ignores rules, and INSERT obeys them. The unique index is what finds a revision that is live already.
SELECT NOT relhasrules
       AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgtype & 4 <> 0 AND NOT tgisinternal)
       AND EXISTS (
           SELECT FROM pg_index
           WHERE indrelid = c.oid AND indisunique AND indisvalid AND indimmediate AND indpred IS NULL AND indnkeyatts = 2
             AND indkey[0:1] @> ARRAY(SELECT attnum FROM pg_attribute WHERE attrelid = c.oid AND attname IN ('origin_id', 'revision')))
FROM pg_class c
WHERE oid = $1::text::regclass

-- name: insert
WITH inserted AS (INSERT INTO {vistory} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM {rows} RETURNING ctid)
SELECT array_send(array_agg(ctid)) FROM inserted

-- name: count_written_by
SELECT count(*) FROM {vistory} WHERE ctid = ANY({places}) AND xmin = {xid}::xid

-- name: occupants
SELECT wanted.n - 1, {digests}
FROM {wanted},
     LATERAL (SELECT * FROM {vistory}
              WHERE origin_id = wanted.origin_id AND revision = wanted.revision OFFSET 0) AS v

-- name: versions
SELECT wanted.n - 1, v.xmin::text::bigint
FROM {wanted},
     LATERAL (SELECT xmin, id FROM {vistory}
              WHERE origin_id = wanted.origin_id AND revision = wanted.revision
              OFFSET 0 {locking}) AS v
WHERE v.id = wanted.id

-- name: take_back
DELETE FROM {vistory}
WHERE ctid = ANY(ARRAY(
    SELECT v.ctid
    FROM {wanted},
         LATERAL (SELECT ctid, id FROM {vistory}
                  WHERE origin_id = wanted.origin_id AND revision = wanted.revision OFFSET 0) AS v
    WHERE v.id = wanted.id
      AND (SELECT true FROM {origins} WHERE shard = {shard} AND id = wanted.origin_id LIMIT 1) IS NULL))

-- name: has_trigger
-- The bits say: for each row, before, on insert.
SELECT true FROM pg_trigger WHERE tgrelid = $1::text::regclass AND tgtype & 7 = 7 LIMIT 1

-- ==== pieces.py

-- name: piece_extent
SELECT pg_relation_size($1::text::regclass) / current_setting('block_size')::int,
       pg_relation_size($2::text::regclass) / current_setting('block_size')::int,
       xid(pg_snapshot_xmin(now))::text,
       CASE WHEN pg_snapshot_xmin(now) = pg_snapshot_xmax(now) THEN now::text END
FROM pg_current_snapshot() AS now

-- name: pages_visited
-- The pages that this process has fetched. A server that does not count them returns no row.
SELECT pg_stat_get_xact_blocks_fetched($1::text::regclass) + pg_stat_get_xact_blocks_fetched($2::text::regclass)
WHERE current_setting('track_counts')::boolean

-- name: piece_of_revisions
SELECT {packed} FROM {vistory} v WHERE v.ctid >= $1::text::tid AND v.ctid < $2::text::tid

-- name: piece_of_origins
SELECT array_send(array_agg(id)), array_send(array_agg({is_enrichment}))
FROM {origins} o
WHERE ctid >= $1::text::tid AND ctid < $2::text::tid AND NOT ({is_new})

-- name: with_numbers_in_use
SELECT array_send(array_agg(wanted.id))
FROM unnest($1::text::uuid[], $2::text::int[], $3::text::int[]) AS wanted(id, low, high)
WHERE (SELECT true FROM {vistory} WHERE origin_id = wanted.id AND revision BETWEEN wanted.low AND wanted.high LIMIT 1)

-- ==== lookup.py

-- name: origins
SELECT {shard}, wanted.id, o.etalon_id
FROM unnest($1::text::uuid[]) AS wanted(id)
LEFT JOIN LATERAL (SELECT etalon_id FROM {origins} WHERE shard = {shard} AND id = wanted.id LIMIT 1) AS o ON true
WHERE o.etalon_id IS NOT NULL
   OR (SELECT true FROM {vistory} WHERE origin_id = wanted.id LIMIT 1)

-- name: traces
SELECT array_send(array_agg(wanted.id)) FROM unnest($1::text::uuid[]) AS wanted(id) WHERE {on_any_shard}

-- name: trace_on_shard
(SELECT true FROM {origins} WHERE shard = {shard} AND id = wanted.id LIMIT 1)
OR (SELECT true FROM {vistory} WHERE origin_id = wanted.id LIMIT 1)

-- name: etalons
SELECT {shard}, e.id, coalesce(e.name::text, ''), e.status::text, {leaves}::uuid,
       ARRAY(SELECT id FROM {origins} WHERE etalon_id = e.id),
       array_remove(ARRAY(SELECT {initial_owner}::uuid FROM {origins} o WHERE etalon_id = e.id), NULL)
FROM unnest($1::text::uuid[]) AS wanted(id),
     LATERAL (SELECT * FROM {etalons} WHERE id = wanted.id OFFSET 0) AS e

-- name: pages
SELECT sum(pg_relation_size(part))::bigint / current_setting('block_size')::int
FROM unnest($1::text[]::regclass[]) AS part

-- name: origins_of_shard
SELECT o.id, o.etalon_id, {initial_owner}::uuid AS initial_owner FROM {origins} o

-- name: probed_origins
SELECT o.* FROM wanted, LATERAL ({of_shard} WHERE {condition} OFFSET 0) AS o

-- name: origins_by_index
WITH wanted(id) AS MATERIALIZED (SELECT unnest($1::text::uuid[]))
SELECT {packed} FROM ({shards}) AS o WHERE etalon_id IS NOT NULL

-- name: origins_by_scan
-- The server hashes a constant array, and OFFSET makes it do so once for all the shards. The coalesce keeps the
-- planner from making an estimate for each element.
SELECT {packed} FROM ({shards} OFFSET 0) AS o
WHERE coalesce({column} = ANY($1::uuid[]), false) AND etalon_id IS NOT NULL

-- name: packed_origins
array_send(array_agg(id)), array_send(array_agg(etalon_id)), array_send(array_agg(coalesce(initial_owner, etalon_id)))

-- name: owning_records
-- The array can't contain a null, so an etalon with no known record gets its own id, which no record has.
SELECT array_send(array_agg(wanted.id)),
       array_send(array_agg(coalesce(
           (SELECT e.{column}::uuid FROM {etalons} e WHERE e.id = wanted.id LIMIT 1), wanted.id)))
FROM unnest($1::text::uuid[]) AS wanted(id)

-- name: merged_into
SELECT DISTINCT {initial_owner}::uuid, etalon_id FROM {origins} o WHERE {initial_owner}::uuid = ANY($1::uuid[])

-- name: any_origin
SELECT true FROM {origins} WHERE shard = {shard} LIMIT 1

-- name: timelines
WITH here AS MATERIALIZED (
    SELECT id FROM unnest($1::text::uuid[]) AS wanted(id)
    WHERE (SELECT true FROM {origins} WHERE shard = {shard} AND id = wanted.id LIMIT 1)
)
SELECT ARRAY(SELECT id FROM here), {packed}
FROM unnest($1::text::uuid[]) AS wanted(id),
     LATERAL (SELECT * FROM {vistory} WHERE origin_id = wanted.id OFFSET 0) AS v

-- name: facts
SELECT array_agg(record_id)::text, array_agg(initial_owner)::text,
       array_agg(source_system)::text, array_agg(external_id)::text
FROM (
    SELECT o.*
    FROM unnest($1::text::uuid[]) WITH ORDINALITY AS wanted(id, n)
    LEFT JOIN LATERAL (
        SELECT {record_id} AS record_id, {initial_owner}::uuid AS initial_owner,
               {source_system}::text AS source_system, {external_id}::text AS external_id
        FROM {origins} o WHERE o.shard = {shard} AND o.id = wanted.id LIMIT 1
    ) AS o ON true
    ORDER BY n
) AS in_order

-- name: owning_record
(SELECT e.{column}::uuid FROM {etalons} e WHERE e.id = o.etalon_id LIMIT 1)

-- name: dependents
SELECT coalesce(name::text, ''), id, {record} FROM {etalons}
WHERE {record} = ANY($1::uuid[]) AND status::text IS DISTINCT FROM 'MERGED' LIMIT $2

-- ==== hidden.py

-- name: enrichments
SELECT array_send(array_agg(wanted.id))
FROM unnest($1::text::uuid[]) AS wanted(id)
WHERE (SELECT {is_enrichment} FROM {origins} o WHERE o.shard = {shard} AND o.id = wanted.id LIMIT 1)

-- name: highest_revisions
SELECT {packed}
FROM unnest($1::text::uuid[]) AS wanted(id),
     LATERAL (SELECT * FROM {vistory} WHERE origin_id = wanted.id ORDER BY revision DESC LIMIT $2::bigint) AS v

-- ==== external_keys.py

-- name: leaves
-- The tables that store a table's rows, each with its bound and whether it is foreign. This waits for no lock.
WITH RECURSIVE tree(oid) AS (
    SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = $1 AND c.relname = $2
    UNION ALL
    SELECT i.inhrelid FROM pg_inherits i JOIN tree ON i.inhparent = tree.oid
)
SELECT n.nspname::text, c.relname::text, pg_get_expr(c.relpartbound, 0), c.relkind = 'f'
FROM tree
JOIN pg_class c ON c.oid = tree.oid AND c.relkind IN ('r', 'f')
JOIN pg_namespace n ON n.oid = c.relnamespace
ORDER BY 1, 2

-- name: external_keys
-- The primary key begins with ext_shard, so we step through its values, of which a partition usually has one.
WITH RECURSIVE shards(number) AS (
    SELECT min(ext_shard) FROM {keys}
    UNION ALL
    SELECT (SELECT min(ext_shard) FROM {keys} WHERE ext_shard > number) FROM shards WHERE number IS NOT NULL
)
SELECT k.*
FROM shards,
     LATERAL (SELECT ext_key::text, etalon_id FROM {keys} WHERE ext_shard = number AND {condition} OFFSET 0) AS k

-- name: whole_key
ext_key = $1::text

-- name: key_prefix
-- $1 begins the key, and $2 is the external id with its separator. Most collations ignore that separator, so no
-- bound can be made by raising it. A registry follows it, in Latin letters, digits, - and _. So the range ends at
-- the highest of a Greek, a Cyrillic, a Chinese and a last character: each collation sorts one after all those.
-- The empty branch gives them the column's collation. The range may have other ids, so the last line compares bytes.
ext_key >= $1::text
AND ext_key <= (
    SELECT max(bound) FROM (
        SELECT ext_key::text FROM {keys} WHERE false
        UNION ALL
        SELECT $2::text || repeat(chr(code), 4)
        FROM unnest(CASE getdatabaseencoding() WHEN 'UTF8' THEN ARRAY[969, 1103, 40869, 65535]
                                               ELSE ARRAY[122, 255] END) AS code
    ) AS bounds(bound))
AND starts_with(ext_key::text COLLATE "C", $1::text)

-- ==== whole.py

-- name: etalons_of_origins
SELECT coalesce(e.name::text, '') COLLATE "C", array_send(array_agg(wanted.id)), array_send(array_agg(o.etalon_id))
FROM unnest($1::text::uuid[]) AS wanted(id),
     LATERAL (SELECT etalon_id FROM {origins} WHERE shard = {shard} AND id = wanted.id LIMIT 1) AS o,
     LATERAL (SELECT name FROM {etalons} WHERE id = o.etalon_id LIMIT 1) AS e
GROUP BY 1

-- name: whole_etalons
WITH origin AS MATERIALIZED (
    SELECT o.*
    FROM unnest($1::text::uuid[]) AS wanted(id),
         LATERAL (SELECT id, etalon_id, {is_new} AS is_new,
                         {is_enrichment} AS is_enrichment
                  FROM {origins} o WHERE etalon_id = wanted.id OFFSET 0) AS o
)
SELECT *
FROM (SELECT array_send(array_agg(id)), array_send(array_agg(etalon_id)), array_send(array_agg(is_new)),
             array_send(array_agg(is_enrichment))
      FROM origin) AS origins,
     (SELECT {packed}
      FROM (SELECT v.* FROM origin, LATERAL (SELECT * FROM {vistory} WHERE origin_id = origin.id OFFSET 0) AS v
            LIMIT $3::bigint) AS v) AS revisions

-- ==== holds.py

-- name: version
SELECT max(format_version) FROM {holds}

-- name: touch_first_row
-- If someone is deleting the first row, FOR UPDATE goes on to the next.
UPDATE {holds} SET reason = reason
WHERE etalon_id = (SELECT etalon_id FROM {holds} ORDER BY etalon_id LIMIT 1 FOR UPDATE)

-- name: create
CREATE TABLE {holds} (
    etalon_id uuid PRIMARY KEY,
    kind text NOT NULL,
    name text NOT NULL,
    -- Every origin that the etalon had whenever it was added. The hold follows them through a merge.
    origin_ids uuid[] NOT NULL,
    held_by text NOT NULL,
    held_at timestamptz NOT NULL DEFAULT now(),
    reason text,
    format_version integer NOT NULL
)

-- name: add_merged_ids
-- Version 2 of the holds adds the etalons that the held one was merged with. A wipe erases that from the store.
ALTER TABLE {holds} ADD COLUMN merged_ids uuid[] NOT NULL DEFAULT ARRAY[]::uuid[]

-- name: count_holds
SELECT count(*) FROM {holds}

-- name: owner_of_holds
-- Whether we own the table, and so may migrate it and grant privileges on it.
SELECT pg_has_role(relowner, 'USAGE'), relowner::regrole::text FROM pg_class WHERE oid = $1::text::regclass

-- name: add
INSERT INTO {holds} AS old (etalon_id, kind, name, origin_ids, merged_ids, held_by, reason, format_version)
SELECT etalon_id, kind, name, origin_ids, merged_ids, $2, $3, $4
FROM jsonb_to_recordset($1) AS new(etalon_id uuid, kind text, name text, origin_ids uuid[], merged_ids uuid[])
ORDER BY etalon_id
ON CONFLICT (etalon_id) DO UPDATE
SET origin_ids = ARRAY(SELECT DISTINCT unnest(old.origin_ids || excluded.origin_ids) ORDER BY 1),
    merged_ids = ARRAY(SELECT DISTINCT unnest(old.merged_ids || excluded.merged_ids) ORDER BY 1),
    reason = coalesce(excluded.reason, old.reason),
    format_version = excluded.format_version
RETURNING xmax = 0

-- name: widen
UPDATE {holds} AS old
SET origin_ids = ARRAY(SELECT DISTINCT unnest(old.origin_ids || new.origin_ids) ORDER BY 1),
    merged_ids = ARRAY(SELECT DISTINCT unnest(old.merged_ids || new.merged_ids) ORDER BY 1),
    format_version = $2
FROM jsonb_to_recordset($1) AS new(etalon_id uuid, origin_ids uuid[], merged_ids uuid[])
WHERE old.etalon_id = new.etalon_id

-- ==== hold_rows.py

-- name: remove
DELETE FROM {holds} WHERE etalon_id = ANY($1::uuid[])

-- name: list
SELECT etalon_id, kind, name, origin_ids, held_by, held_at, reason, {merged_ids}
FROM {holds}
WHERE $1::uuid[] IS NULL OR etalon_id = ANY($1::uuid[])
ORDER BY held_at, etalon_id

-- name: digests
-- Two byte strings, the ids and the digests, with 16 bytes for each hold. A digest ignores the database's encoding.
SELECT string_agg(uuid_send(etalon_id), ''::bytea),
       string_agg(substr(sha256(convert_to(
           json_build_array(etalon_id, kind, name, origin_ids, held_by, held_at, reason, {merged_ids})::text,
           'UTF8')), 1, 16), ''::bytea)
FROM {holds}

-- name: overwrite
INSERT INTO {holds} (etalon_id, kind, name, origin_ids, held_by, held_at, reason, merged_ids, format_version)
SELECT new.*, $2
FROM jsonb_to_recordset($1) AS new(etalon_id uuid, kind text, name text, origin_ids uuid[], held_by text,
                                   held_at timestamptz, reason text, merged_ids uuid[])
ORDER BY etalon_id
ON CONFLICT (etalon_id) DO UPDATE
SET (kind, name, origin_ids, held_by, held_at, reason, merged_ids, format_version)
  = (excluded.kind, excluded.name, excluded.origin_ids, excluded.held_by, excluded.held_at, excluded.reason,
     excluded.merged_ids, excluded.format_version)

-- ==== hold_access.py

-- name: archiving_users
-- The roles that may delete revisions or own our schema, and lack a privilege on the holds that a run needs.
WITH holds AS (
    SELECT c.oid, c.relnamespace, n.nspowner
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.oid = $2::text::regclass
), deleting AS (
    SELECT granted.grantee
    FROM pg_class c, aclexplode(coalesce(c.relacl, acldefault('r', c.relowner))) AS granted
    WHERE c.relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1)
      AND c.relname LIKE '%\_vistory%' AND c.relkind IN ('r', 'p') AND granted.privilege_type = 'DELETE'
)
SELECT r.rolname::text
FROM pg_roles r, holds
WHERE (r.oid IN (SELECT grantee FROM deleting) OR r.oid = holds.nspowner)
  AND NOT (has_schema_privilege(r.oid, holds.relnamespace, 'USAGE')
           AND has_table_privilege(r.oid, holds.oid, 'SELECT')
           AND has_table_privilege(r.oid, holds.oid, 'INSERT')
           AND has_table_privilege(r.oid, holds.oid, 'UPDATE'))
ORDER BY 1

-- name: dumping_logins
-- The logins that may read every table of the platform's schema, but not the holds.
SELECT quote_ident(r.rolname)
FROM pg_roles r, pg_namespace platform, pg_namespace ours
JOIN pg_class holds ON holds.relnamespace = ours.oid
WHERE platform.nspname = $1 AND ours.nspname = $2 AND holds.relname = $3
  AND r.rolcanlogin AND has_database_privilege(r.oid, current_database(), 'CONNECT')
  AND has_schema_privilege(r.oid, platform.oid, 'USAGE')
  AND NOT (has_schema_privilege(r.oid, ours.oid, 'USAGE') AND has_table_privilege(r.oid, holds.oid, 'SELECT'))
  AND NOT EXISTS (SELECT FROM pg_class c
                  WHERE c.relnamespace = platform.oid AND c.relkind IN ('r', 'p')
                    AND NOT has_table_privilege(r.oid, c.oid, 'SELECT'))
ORDER BY 1

-- ==== held.py

-- name: hold_pages
-- No row if there is no table. It needs no privilege, so a table that we may not read is still found.
SELECT pg_relation_size(c.oid) / current_setting('block_size')::int
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = $1 AND c.relname = $2

-- name: first_hold
SELECT etalon_id::text || ' ' || xmin::text FROM {holds} ORDER BY etalon_id LIMIT 1

-- name: fingerprint
SELECT ({first_hold}), count(*), sum(xmin::text::bigint) FROM {holds}

-- name: recorded_ids
SELECT *
FROM (SELECT array_send(array_agg(etalon_id)), array_send(array_agg(id))
      FROM (SELECT etalon_id, unnest(etalon_id || {merged_ids}) AS id FROM {holds} WHERE kind = $1) AS each
      WHERE id IS NOT NULL) AS etalons,
     (SELECT array_send(array_agg(etalon_id)), array_send(array_agg(id))
      FROM (SELECT etalon_id, unnest(origin_ids) AS id FROM {holds} WHERE kind = $1) AS each
      WHERE id IS NOT NULL) AS origins

-- ==== watchlist.py

-- name: watch_mark
-- Every transaction that this statement can't see has this id or a later one.
xid(pg_snapshot_xmin(pg_current_snapshot()))::text

-- name: watched_rows
-- We use num_nulls, because IS NOT NULL would let the planner walk a whole index.
SELECT {mark}, array_send(array_agg({key}::uuid)), array_send(array_agg({etalon}))
FROM {table}
WHERE {condition} AND num_nulls({key}, {etalon}) = 0

-- name: watched_pages
ctid >= $1::text::tid AND ctid < $2::text::tid

-- ==== space.py

-- name: imaged_bytes
SELECT sum(pg_table_size(part))::bigint, sum(pg_indexes_size(part))::bigint
FROM unnest($1::text[]::regclass[]) AS part
WHERE current_setting('full_page_writes')::bool

-- name: checkpoint_bytes
SELECT pg_size_bytes(current_setting('max_wal_size')) / (1 + current_setting('checkpoint_completion_target')::float8)

-- name: may_vacuum
SELECT pg_has_role(c.relowner, 'USAGE') OR pg_has_role(d.datdba, 'USAGE')
       OR CASE WHEN current_setting('server_version_num')::int >= 170000
               THEN has_table_privilege(c.oid, 'MAINTAIN') END
FROM pg_class c, pg_database d WHERE c.oid = $1::text::regclass AND d.datname = current_database()

-- name: files
SELECT pg_total_relation_size(c.oid),
       pg_relation_size(c.oid),
       coalesce(pg_relation_size(nullif(c.reltoastrelid, 0)), 0),
       coalesce(pg_indexes_size(nullif(c.reltoastrelid, 0)), 0),
       pg_relation_filenode(c.oid)
FROM pg_class c
WHERE c.oid = $1::text::regclass

-- name: fill
SELECT coalesce((SELECT option_value::int FROM pg_options_to_table(reloptions)
                 WHERE option_name = 'fillfactor'), 100) / 100::float8
FROM pg_class
WHERE oid = $1::text::regclass

-- name: btrees
-- Each btree's name, its size, and its key's width. A column of varying width counts as 32 bytes.
SELECT c.relname::text,
       pg_relation_size(c.oid),
       (SELECT sum(CASE WHEN attlen > 0 THEN attlen ELSE 32 END) FROM pg_attribute WHERE attrelid = c.oid)
FROM pg_index i
JOIN pg_class c ON c.oid = i.indexrelid
JOIN pg_am m ON m.oid = c.relam
WHERE i.indrelid = $1::text::regclass AND m.amname = 'btree' AND i.indisvalid

-- name: live_rows
-- The live rows, the pages they would fill in the heap and in TOAST, and their TOAST chunks.
-- While a row has over 2032 bytes, its widest value goes to TOAST, and leaves a pointer of 18 bytes.
-- There it is cut into chunks of 1996, and four of those fill a page.
-- A value's last chunk is short, but unless it can share its quarter of a page it uses that up too.
SELECT count(*),
       coalesce(sum(1 / greatest(1, floor(8168 * $2::float8 / ((width - toasted + 7) / 8 * 8 + 4)))), 0),
       coalesce(sum(pages), 0),
       coalesce(sum(chunks), 0)::bigint
FROM (SELECT {width} AS width, ARRAY[{varying}] AS sizes
      FROM {vistory} TABLESAMPLE SYSTEM ($1::float4) REPEATABLE (0)
      OFFSET 0) AS measured,
     LATERAL (
         SELECT coalesce(sum(size - 18), 0) AS toasted,
                sum(least((size / 1996 + 1) / 4::float8, greatest(size / 1996 / 3::float8, size / 7300::float8))) AS pages,
                sum((size + 1995) / 1996) AS chunks
         FROM (SELECT size, sum(size - 18) OVER (ORDER BY size DESC ROWS UNBOUNDED PRECEDING) - (size - 18) AS gone
               FROM unnest(sizes) AS size
               WHERE width > 2032 AND size > 24) AS widest_first
         WHERE width - gone > 2032
     ) AS in_toast

-- ==== layout.py

-- name: storage
-- A dropped column keeps its place in this list.
SELECT concat(pg_relation_filenode($1::text::regclass),
              ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = $1::text::regclass ORDER BY attnum))

-- name: lock_to_write
LOCK TABLE {vistory} IN ROW EXCLUSIVE MODE

-- name: delete_hazards
-- A foreign key to a table shows as an internal delete trigger on it.
WITH guarded AS (
    SELECT ARRAY(SELECT pg_partition_ancestors(part)::oid FROM unnest($1::text[]::regclass[]) AS part) AS oids
)
SELECT CASE WHEN t.tgisinternal AND t.tgconstrrelid <> 0
            THEN 'a foreign key to it, from ' || t.tgconstrrelid::regclass::text
            ELSE 'the delete trigger ' || t.tgname END
FROM pg_trigger t
WHERE t.tgrelid = ANY((SELECT oids FROM guarded)::oid[]) AND t.tgtype & 8 <> 0
UNION
SELECT 'the delete rule ' || r.rulename
FROM pg_rewrite r
WHERE r.ev_class = ANY((SELECT oids FROM guarded)::oid[]) AND r.ev_type = '4'

-- name: missing_indexes
SELECT wanted.part::text, wanted.column_name
FROM unnest($1::text[]::regclass[], $2::text[]) AS wanted(part, column_name)
WHERE NOT EXISTS (
    SELECT FROM pg_index i
    JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum IN (i.indkey[0], i.indkey[1])
    WHERE i.indrelid = wanted.part AND i.indisvalid AND a.attname = wanted.column_name
)

-- ==== schema_comment.py

-- name: owner
-- Whether we may comment on the schema, and a statement that would let us. It never grants a superuser's role.
SELECT pg_has_role(n.nspowner, 'USAGE'),
       CASE WHEN r.rolsuper THEN format('ALTER SCHEMA %I OWNER TO %I;', n.nspname, current_user)
            ELSE format('GRANT %I TO %I;', r.rolname, current_user) END
FROM pg_namespace n
JOIN pg_roles r ON r.oid = n.nspowner
WHERE n.nspname = $1
