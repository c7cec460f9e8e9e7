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
-- Those that count for `viewer`.
SELECT * FROM ({revisions}) AS revisions
WHERE approval <> 'DECLINED' AND (approval <> 'PENDING' OR viewer.approver OR created_by = viewer.name)

-- name: origin_as_of
-- What `origin` answers to `viewer` on `asked.date`.
SELECT * FROM ({visible}) AS visible
WHERE asked.date BETWEEN valid_from AND valid_to
ORDER BY revision DESC
LIMIT 1

-- name: origin_picked
-- The revisions of `origin` from which the timeline is drawn for `viewer`.
WITH candidates AS MATERIALIZED (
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

-- name: read_as_of
SELECT origin.id, answer.revision, answer.status, answer.data_b
FROM {origins} AS origin,
    (VALUES (%(user)s::text, %(approver)s::boolean)) AS viewer (name, approver),
    (VALUES (%(date)s::timestamptz)) AS asked (date),
    LATERAL ({origin_as_of}) AS answer
WHERE origin.etalon_id = %(etalon_id)s
ORDER BY origin.id

-- name: read_timeline
SELECT origin.id, timeline.date::text, timeline.revision, timeline.status
FROM {origins} AS origin,
    (VALUES (%(user)s::text, %(approver)s::boolean)) AS viewer (name, approver),
    LATERAL ({origin_timeline}) AS timeline
WHERE origin.etalon_id = %(etalon_id)s
ORDER BY origin.id, timeline.date

-- name: read_next_revisions
-- A declined revision keeps its number, which the unique index would not give out again.
SELECT origin.id, (SELECT coalesce(max(revision), 0) + 1 FROM ({revisions}) AS revisions)
FROM {origins} AS origin
WHERE origin.etalon_id = %(etalon_id)s

-- name: read_last_update
SELECT max(create_date)
FROM {origins} AS origin, LATERAL ({revisions}) AS revisions
WHERE origin.etalon_id = %(etalon_id)s AND approval = 'APPROVED'
