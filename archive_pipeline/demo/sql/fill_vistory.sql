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
        pg_temp.id('revision', key, turn) AS id,
        pg_temp.id('origin', key, mod(turn, origins)) AS origin_id,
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
