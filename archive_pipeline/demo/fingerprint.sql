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
    LATERAL (
        SELECT NULL::text, false
        UNION
        SELECT other.* FROM ({revisions}) AS draft,
            LATERAL (VALUES (draft.created_by::text, false), (NULL, true)) AS other
        WHERE draft.approval = 'PENDING'
    ) AS viewer (name, approver),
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
    SELECT etalon_id, ('next revision', id, coalesce(revision, 0) + 1)::text FROM latest
    UNION ALL
    SELECT etalon_id, ('last update', max(create_date))::text FROM latest GROUP BY etalon_id
)
SELECT etalon_id, count(*), md5(string_agg(answer, '' ORDER BY answer COLLATE "C"))
FROM answers
GROUP BY etalon_id
