-- name: dice
-- Chance as a hash of what is being decided, so that the rows depend on the seed and not on the plan,
-- the shard count or the threads.
SET jit = off;
SET timezone = 'UTC';
SET work_mem = '64MB';
SET synchronous_commit = off;

CREATE FUNCTION pg_temp.bits(what text, etalon bigint, turn bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN hashint8extended(turn, hashint8extended(etalon, hashtextextended(what, {seed})));

-- From 0 up to 1.
CREATE FUNCTION pg_temp.chance(what text, etalon bigint, turn bigint) RETURNS float8
LANGUAGE sql IMMUTABLE
RETURN (pg_temp.bits(what, etalon, turn) & 2147483647)::float8 / 2147483648::float8;

-- From 0 up to `choices`.
CREATE FUNCTION pg_temp.pick(what text, etalon bigint, turn bigint, choices int) RETURNS int
LANGUAGE sql IMMUTABLE
RETURN floor(pg_temp.chance(what, etalon, turn) * choices)::int;

-- Give it an etalon's number and not its key: the hash folds a bigint to 32 bits, where keys collide.
CREATE FUNCTION pg_temp.id(what text, etalon bigint, turn bigint) RETURNS uuid
LANGUAGE sql IMMUTABLE
RETURN encode(
    int8send(pg_temp.bits(what, etalon, turn)) || int8send(pg_temp.bits(what || '+', etalon, turn)), 'hex'
)::uuid;

-- Every name gets one of the first etalons. After those, earlier names get more.
CREATE FUNCTION pg_temp.name_of(what text, etalon bigint, names text[]) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN names[1 + CASE
    WHEN etalon < cardinality(names) THEN etalon
    ELSE floor(pg_temp.chance(what, etalon, 0) ^ 1.6 * cardinality(names))
END::int];

-- name: plan_etalons
-- What each etalon of one kind and shard will be like. `key` tells it from its namesakes of other kinds.
CREATE TEMPORARY TABLE planned ON COMMIT DROP AS
SELECT
    number,
    key,
    pg_temp.id(%(kind)s, number, 0) AS id,
    -- A relation's type follows from the record that it leaves, so a type leaves one registry.
    CASE %(kind)s::text
        WHEN 'relation' THEN pg_temp.name_of('record name', leaves, %(names)s::text[])
        ELSE pg_temp.name_of(%(kind)s::text || ' name', number, %(names)s::text[])
    END AS name,
    pg_temp.id('record', leaves, 0) AS etalon_id_from,
    pg_temp.id('record', leaves, 0) AS etalon_id_record,
    pg_temp.id('record', pg_temp.pick('to', key, 0, %(etalons)s), 0) AS etalon_id_to,
    revisions,
    least(revisions, CASE
        WHEN %(origins)s = 1 OR pg_temp.chance('one origin', key, 0) < 0.5 THEN 1
        ELSE 2 + pg_temp.pick('origins', key, 0, %(origins)s - 1)
    END) AS origins,
    pg_temp.chance('multi-period', key, 0) < %(multi_period)s AS multi_period,
    pg_temp.chance('backdated', key, 0) < %(backdated)s AS backdated,
    pg_temp.chance('gap', key, 0) < 0.1 AS has_gap,
    (ARRAY[NULL, NULL, NULL, '1900-01-01', '2012-01-01', '-infinity']::timestamptz[])[life] AS valid_from,
    (ARRAY[NULL, NULL, NULL, '9999-12-31 23:59:59.999', NULL, 'infinity']::timestamptz[])[life] AS valid_to,
    timestamptz '2021-01-01' + pg_temp.pick('born', key, 0, 86400000) * interval '1 ms' AS born
FROM generate_series(%(shard)s::bigint, %(etalons)s::bigint - 1, %(shards)s::bigint) AS number,
LATERAL (SELECT pg_temp.bits(%(kind)s, number, 1) AS key) AS keyed,
LATERAL (
    SELECT
        greatest(1, round(%(revisions)s * (1 + %(spread)s * (2 * pg_temp.chance('edits', key, 0) - 1))))::int
            AS revisions,
        1 + pg_temp.pick('life', key, 0, 6) AS life,
        CASE
            WHEN number < cardinality(%(names)s::text[]) THEN number
            ELSE pg_temp.pick('from', key, 0, %(etalons)s)
        END AS leaves
) AS drawn

-- name: fill_etalons
INSERT INTO {etalons} (shard, lsn, id, name {ends})
SELECT %(shard)s, number + 1, id, name {ends} FROM planned ORDER BY number

-- name: fill_origins
INSERT INTO {origins} (shard, id, etalon_id, source_system, initial_owner {external_id})
SELECT
    %(shard)s,
    pg_temp.id(%(kind)s::text || ' origin', number, origin),
    id,
    coalesce((ARRAY['universe', 'crm', 'erp'])[origin + 1], 'source-' || origin),
    id
    {external_id}
FROM planned, generate_series(0, origins - 1) AS origin, concat('EXT-', number, '-', origin) AS external_id
ORDER BY origin, number

-- name: fill_vistory
-- Every etalon's first edit, then every second one, and so on, which scatters an etalon over the heap.
-- Its origins take turns. An origin's first revision is a plain one for the etalon's whole life.
WITH edits AS (
    SELECT
        planned.*,
        turn,
        turn >= origins AS is_later,
        pg_temp.pick('year', key, turn, 8) AS year,
        1 + pg_temp.pick('author', key, turn, cardinality(%(authors)s::text[])) AS author
    FROM planned, generate_series(0, revisions - 1) AS turn
    ORDER BY turn, number
), written AS (
    SELECT
        pg_temp.id(%(kind)s::text || ' revision', number, turn) AS id,
        pg_temp.id(%(kind)s::text || ' origin', number, mod(turn, origins)) AS origin_id,
        1 + turn / origins + (has_gap AND turn / origins >= 3)::int AS revision,
        CASE
            WHEN multi_period AND is_later THEN (timestamp '2016-01-01' + year * interval '1 year') AT TIME ZONE 'UTC'
            ELSE valid_from
        END AS valid_from,
        CASE
            WHEN multi_period AND is_later AND pg_temp.chance('ends', key, turn) < 0.8
            THEN (
                timestamp '2016-12-31 23:59:59.999' + (year + pg_temp.pick('years', key, turn, 3)) * interval '1 year'
            ) AT TIME ZONE 'UTC'
            ELSE valid_to
        END AS valid_to,
        CASE WHEN pg_temp.chance('xml', key, turn) < 0.1
            THEN '<edit by="' || (%(authors)s::text[])[author] || '"/>'
        END AS data_a,
        -- The platform's payloads are binary, so each of these has a NUL.
        overlay(
            substr(%(noise)b, 1 + pg_temp.pick('payload', key, turn, %(noise_bytes)s), %(payload_bytes)s::int)
            PLACING substr('\x00'::bytea, 1, %(payload_bytes)s::int) FROM 1
        ) AS data_b,
        -- An etalon's edits are spread over four years.
        born + (turn * 126230400000 / revisions) * interval '1 ms' - CASE
            WHEN backdated AND pg_temp.chance('import', key, turn) < 0.25 THEN interval '17520 hours'
            ELSE interval '0'
        END AS create_date,
        (%(authors)s::text[])[author] AS created_by,
        CASE
            WHEN is_later AND pg_temp.chance('status', key, turn) < %(tombstones)s THEN 'INACTIVE'
            WHEN is_later AND pg_temp.chance('status', key, turn) >= 1 - %(merged)s THEN 'MERGED'
            ELSE 'ACTIVE'::org_unidata_mdm_data.record_status
        END AS status,
        CASE
            WHEN is_later AND pg_temp.chance('approval', key, turn) < %(drafts)s THEN 'PENDING'
            WHEN is_later AND pg_temp.chance('approval', key, turn) >= 1 - %(declined)s THEN 'DECLINED'
            ELSE 'APPROVED'::{approval_state}
        END AS approval,
        CASE WHEN author = 1 THEN 'REVISED' ELSE 'PRISTINE'::org_unidata_mdm_data.data_shift END AS shift,
        CASE WHEN author > 1 THEN 'load-' || turn END AS operation_id
    FROM edits
)
INSERT INTO {vistory} (
    shard, id, origin_id, revision, valid_from, valid_to, data_b, create_date, created_by, status, shift,
    operation_id {columns_2020}
)
SELECT
    %(shard)s, id, origin_id, revision, valid_from, valid_to, data_b, create_date, created_by, status, shift,
    operation_id {columns_2020}
FROM written
