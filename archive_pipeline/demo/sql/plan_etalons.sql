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
