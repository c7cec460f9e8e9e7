-- ==== store.py

-- name: data_schema
CREATE SCHEMA org_unidata_mdm_data;

CREATE TYPE org_unidata_mdm_data.record_status AS ENUM ('ACTIVE', 'INACTIVE', 'MERGED', '');
CREATE TYPE org_unidata_mdm_data.data_shift AS ENUM ('PRISTINE', 'REVISED');
CREATE TYPE org_unidata_mdm_data.operation_type AS ENUM ('DIRECT', 'CASCADED', 'COPY');

CREATE TABLE org_unidata_mdm_data.cluster_info (shards_number int NOT NULL);
INSERT INTO org_unidata_mdm_data.cluster_info VALUES ({shards});

CREATE TABLE org_unidata_mdm_data.record_external_keys (
    ext_shard int NOT NULL,
    ext_key text NOT NULL,
    etalon_id uuid NOT NULL,
    PRIMARY KEY (ext_shard, ext_key)
) PARTITION BY LIST (ext_shard);

-- name: approval_state
CREATE TYPE org_unidata_mdm_data.approval_state AS ENUM ('PENDING', 'APPROVED', 'DECLINED', '');

-- name: tables
CREATE SCHEMA IF NOT EXISTS {schema};

CREATE TABLE {etalons} (
    shard int NOT NULL,
    lsn bigserial,
    id uuid NOT NULL,
    name varchar(256) NOT NULL,
    status org_unidata_mdm_data.record_status NOT NULL DEFAULT 'ACTIVE',
    update_date timestamptz,
    updated_by varchar(256)
    {ends}
) PARTITION BY LIST (shard);

CREATE TABLE {origins} (
    shard int NOT NULL,
    id uuid NOT NULL,
    etalon_id uuid NOT NULL,
    source_system varchar(256) NOT NULL DEFAULT 'universe',
    initial_owner uuid,
    status org_unidata_mdm_data.record_status NOT NULL DEFAULT 'ACTIVE',
    update_date timestamptz,
    updated_by varchar(256)
    {external_id}
) PARTITION BY LIST (shard);

CREATE TABLE {vistory} (
    id uuid NOT NULL,
    origin_id uuid NOT NULL,
    shard int NOT NULL,
    revision int NOT NULL,
    valid_from timestamptz,
    valid_to timestamptz,
    {data_a}
    data_b bytea,
    create_date timestamptz NOT NULL DEFAULT date_trunc('milliseconds', clock_timestamp()),
    created_by varchar(256) NOT NULL DEFAULT 'admin',
    status org_unidata_mdm_data.record_status NOT NULL DEFAULT 'ACTIVE',
    {approval}
    shift org_unidata_mdm_data.data_shift NOT NULL DEFAULT 'PRISTINE',
    operation_type org_unidata_mdm_data.operation_type NOT NULL DEFAULT 'DIRECT',
    operation_id text,
    major int NOT NULL DEFAULT 6,
    minor int NOT NULL DEFAULT 0
) PARTITION BY LIST (shard);

-- name: indexes
CREATE INDEX ON {etalons} (shard, lsn);
CREATE INDEX ON {etalons} USING hash (id);
CREATE INDEX ON {origins} (shard, id);
CREATE INDEX ON {origins} USING hash (etalon_id);
CREATE UNIQUE INDEX ON {vistory} (origin_id, revision) {included};

-- name: included_2021
INCLUDE (id, origin_id, valid_from, valid_to, revision, status, create_date)

-- name: indexes_2020
ALTER TABLE {vistory} ADD PRIMARY KEY (shard, id);
CREATE INDEX ON {vistory} (valid_from, valid_to);

-- name: dice
-- Each random choice is a hash of what is being decided, so the rows depend on the seed, and not on the plan,
-- the shard count or the threads.
SET jit = off;
SET timezone = 'UTC';
SET work_mem = '64MB';
SET synchronous_commit = off;

CREATE FUNCTION pg_temp.bits(what text, etalon bigint, turn bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN hashint8extended(turn, hashint8extended(etalon, hashtextextended(what, {seed})));

-- Returns a number from 0 up to, but not including, 1.
CREATE FUNCTION pg_temp.chance(what text, etalon bigint, turn bigint) RETURNS float8
LANGUAGE sql IMMUTABLE
RETURN (pg_temp.bits(what, etalon, turn) & 2147483647)::float8 / 2147483648::float8;

-- Returns a number from 0 to `choices` - 1.
CREATE FUNCTION pg_temp.pick(what text, etalon bigint, turn bigint, choices int) RETURNS int
LANGUAGE sql IMMUTABLE
RETURN floor(pg_temp.chance(what, etalon, turn) * choices)::int;

-- Takes an etalon's number and not its key, because the hash folds a bigint to 32 bits, where keys collide.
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
-- Decides what each etalon of one kind and shard is like. `key` differs between kinds, and `number` does not.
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
    source_system,
    id
    {external_id}
FROM planned,
     generate_series(0, origins - 1) AS origin,
     coalesce((ARRAY['universe', 'crm', 'erp'])[origin + 1], 'source-' || origin) AS source_system,
     concat(upper(source_system), '-', number) AS external_id
ORDER BY origin, number

-- name: fill_external_keys
-- The platform chooses a key's shard by its hash. Here it is the etalon's, so that a shard is filled on one node.
INSERT INTO {keys} (ext_shard, ext_key, etalon_id)
SELECT o.shard, concat_ws(chr(31), o.external_id, planned.name, o.source_system), o.etalon_id
FROM {origins} o JOIN planned ON planned.id = o.etalon_id

-- name: fill_vistory
-- All first edits are inserted, then all second ones, and so on, which scatters each etalon over the heap.
-- Its origins take turns. An origin's first revision is a plain one for the etalon's whole life.
WITH edits AS (
    SELECT
        planned.*,
        turns.*,
        turn >= origins AS is_later,
        pg_temp.pick('year', key, turn, 8) AS year,
        1 + pg_temp.pick('author', key, turn, cardinality(%(authors)s::text[])) AS author
    FROM planned, LATERAL ({turns}) AS turns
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
        {data_b} AS data_b,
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

-- name: turns_noise
SELECT generate_series AS turn FROM generate_series(0, revisions - 1)

-- name: data_b_noise
-- The platform's payloads are binary, so each of these has a NUL.
overlay(
    substr(%(noise)b, 1 + pg_temp.pick('payload', key, turn, %(noise_bytes)s), %(payload_bytes)s::int)
    PLACING substr('\x00'::bytea, 1, %(payload_bytes)s::int) FROM 1
)

-- name: turns_attributes
-- A payload is an edit of its origin's previous one, so they are made origin by origin.
SELECT origin + (nth::int - 1) * origins AS turn, payload
FROM generate_series(0, origins - 1) AS origin,
    pg_temp.payloads(
        pg_temp.bits(%(kind)s::text || ' payload', number, origin), (revisions - origin + origins - 1) / origins
    ) WITH ORDINALITY AS made (payload, nth)

-- name: data_b_attributes
payload

-- ==== reads.py

-- name: revisions
-- The revisions of `origin`, alike in both layouts, with unbounded ends as infinities.
SELECT
    id, revision, create_date, created_by, status, data_b,
    coalesce(valid_from, '-infinity') AS valid_from,
    coalesce(valid_to, 'infinity') AS valid_to,
    {approval} AS approval
FROM {vistory}
WHERE origin_id = origin.id

-- name: visible
-- The revisions that count for `viewer`.
SELECT * FROM ({revisions}) AS revisions
WHERE approval <> 'DECLINED' AND (approval <> 'PENDING' OR viewer.approver OR created_by = viewer.name)

-- name: viewers
-- The users who may read `origin` differently: an ordinary one, each author of a draft, and an approver.
SELECT NULL::text, false
UNION
SELECT other.* FROM ({revisions}) AS draft,
    LATERAL (VALUES (draft.created_by::text, false), (NULL, true)) AS other
WHERE draft.approval = 'PENDING'

-- name: origin_as_of
-- What `origin` answers to `viewer` on `asked.date`.
SELECT * FROM ({visible}) AS visible
WHERE asked.date BETWEEN valid_from AND valid_to
ORDER BY revision DESC
LIMIT 1

-- name: origin_picked
-- The revisions of `origin` from which the timeline is drawn for `viewer`.
WITH candidates AS {materialization} (
    SELECT id, revision, create_date, status, valid_from, valid_to
    FROM ({visible}) AS visible
    WHERE status <> 'MERGED'
)
SELECT * FROM candidates AS own
WHERE NOT EXISTS (
    SELECT FROM candidates AS higher
    WHERE higher.revision > own.revision
      AND higher.valid_from <= own.valid_from AND own.valid_to <= higher.valid_to
)

-- name: origin_timeline
-- The timeline of `origin` for `viewer`: each date where the winner changes, and who wins from then on.
WITH picked AS MATERIALIZED (
    {picked}
), dates (date) AS (
    SELECT date_trunc('milliseconds', valid_from + interval '999 microseconds') FROM picked
    UNION
    SELECT date_trunc('milliseconds', valid_to) + interval '1 ms' FROM picked
)
SELECT date, id, revision, status
FROM (
    SELECT date, winner.*, lag(winner.id) OVER (ORDER BY date) AS previous
    FROM dates
    LEFT JOIN LATERAL (
        SELECT id, revision, status FROM picked
        WHERE date BETWEEN valid_from AND valid_to
        ORDER BY create_date DESC, revision DESC
        LIMIT 1
    ) AS winner ON true
) AS winners
WHERE id IS DISTINCT FROM previous

-- name: read_get
-- Each origin's answer with its payload, and the etalon's last update, for which every revision is visited.
SELECT origin.id, answer.revision, answer.status, answer.data_b, (
    SELECT max(create_date) FROM {origins} AS origin, LATERAL ({revisions}) AS revisions
    WHERE origin.etalon_id = {etalon_id} AND approval = 'APPROVED'
) AS last_update
FROM {origins} AS origin,
    (VALUES ({user}::text, {approver}::boolean)) AS viewer (name, approver),
    (VALUES ({date}::timestamptz)) AS asked (date),
    LATERAL ({origin_as_of}) AS answer
WHERE origin.etalon_id = {etalon_id}
ORDER BY origin.id

-- name: read_timeline
-- The platform's SQL only picks the revisions. Its application cuts the periods.
SELECT origin.id, picked.revision, picked.status, valid_from::text, valid_to::text, create_date
FROM {origins} AS origin,
    (VALUES ({user}::text, {approver}::boolean)) AS viewer (name, approver),
    LATERAL ({origin_picked}) AS picked
WHERE origin.etalon_id = {etalon_id}
ORDER BY origin.id, picked.revision

-- name: is_tangled
-- Whether, in a group of revisions, a start and an end share a millisecond, or a period is inverted.
bool_or(valid_from > valid_to)
OR array_agg(DISTINCT date_trunc('milliseconds', valid_from))
    && array_agg(DISTINCT date_trunc('milliseconds', valid_to))

-- name: fingerprint
-- Each etalon's answers to the four reads, for an ordinary user, each author of a draft, and an approver.
WITH dated AS (
    SELECT origin.etalon_id, (origin.id, viewer.name, viewer.approver, reads.answer)::text AS answer
    FROM {origins} AS origin,
    LATERAL ({viewers}) AS viewer (name, approver),
    LATERAL (
        SELECT ('as of', date, id, revision, status, md5(data_b))::text
        FROM (
            SELECT asked.date, answer.*, lag(answer.id) OVER (ORDER BY asked.date) AS previous
            FROM (
                -- Dates are whole milliseconds, so an answer can change only at one of these.
                SELECT DISTINCT bound.date
                FROM ({revisions}) AS revisions, LATERAL (VALUES
                    (date_trunc('milliseconds', valid_from + interval '999 microseconds')),
                    (date_trunc('milliseconds', valid_to) + interval '1 ms')
                ) AS bound (date)
            ) AS asked
            LEFT JOIN LATERAL ({origin_as_of}) AS answer ON true
        ) AS answers
        WHERE id IS DISTINCT FROM previous
        UNION ALL
        SELECT ('timeline', date, id, revision, status)::text FROM ({origin_timeline}) AS timeline
    ) AS reads (answer)
), tangled AS MATERIALIZED (
    -- Only in these etalons can the picked revisions be tangled, so the others are spared the next step.
    SELECT origin.etalon_id, array_agg(DISTINCT created_by::text) FILTER (WHERE approval = 'PENDING') AS authors
    FROM {origins} AS origin, LATERAL ({revisions}) AS revisions
    WHERE approval <> 'DECLINED'
    GROUP BY origin.etalon_id
    HAVING {is_tangled}
), swept AS (
    -- The platform's sweep goes wrong on tangled revisions, and its answer may then depend on any of them.
    SELECT tangled.etalon_id, ('picked', viewer.name, viewer.approver, sweep.ids)::text AS answer
    FROM tangled,
    LATERAL (
        SELECT NULL::text, false
        UNION
        SELECT other.* FROM unnest(authors) AS author, LATERAL (VALUES (author, false), (NULL, true)) AS other
    ) AS viewer (name, approver),
    LATERAL (
        SELECT array_agg(picked.id ORDER BY picked.id) AS ids
        FROM {origins} AS origin, LATERAL ({origin_picked}) AS picked
        WHERE origin.etalon_id = tangled.etalon_id
        HAVING {is_tangled}
    ) AS sweep
), enriched AS (
    -- The sweep ignores the bounds of an enrichment, and can show any of its picked revisions. A layout may
    -- lack the column.
    SELECT origin.etalon_id, ('enriched', origin.id, viewer.name, viewer.approver, picked.id)::text AS answer
    FROM (SELECT id, etalon_id FROM {origins} AS o WHERE (to_jsonb(o) ->> 'enrichment')::boolean OFFSET 0) AS origin,
    LATERAL ({viewers}) AS viewer (name, approver),
    LATERAL ({origin_picked}) AS picked
), latest AS (
    SELECT origin.etalon_id, origin.id, highest.*
    FROM {origins} AS origin,
    LATERAL (
        SELECT max(revision) AS revision, max(create_date) FILTER (WHERE approval = 'APPROVED') AS create_date
        FROM ({revisions}) AS revisions
    ) AS highest
), answers AS (
    SELECT etalon_id, answer FROM dated
    UNION ALL
    SELECT etalon_id, answer FROM swept
    UNION ALL
    SELECT etalon_id, answer FROM enriched
    UNION ALL
    SELECT etalon_id, ('next revision', id, coalesce(revision, 0) + 1)::text FROM latest
    UNION ALL
    SELECT etalon_id, ('last update', max(create_date))::text FROM latest GROUP BY etalon_id
)
SELECT etalon_id, count(*), md5(string_agg(answer, '' ORDER BY answer COLLATE "C"))
FROM answers
GROUP BY etalon_id
