-- The timeline of `origin` for `viewer`: each date where the winner changes, and who wins from then on.
WITH candidates AS MATERIALIZED (
    SELECT id, revision, create_date, status, valid_from, valid_to
    FROM ({visible}) AS visible
    WHERE status <> 'MERGED'
), outermost AS MATERIALIZED (
    SELECT * FROM candidates AS own
    WHERE NOT EXISTS (
        SELECT FROM candidates AS higher
        WHERE higher.revision > own.revision
          AND higher.valid_from <= own.valid_from AND own.valid_to <= higher.valid_to
    )
), dates (date) AS (
    SELECT date_trunc('milliseconds', valid_from + interval '999 microseconds') FROM outermost
    UNION
    SELECT date_trunc('milliseconds', valid_to) + interval '1 ms' FROM outermost
)
SELECT date, id, revision, status
FROM (
    SELECT date, winner.*, lag(winner.id) OVER (ORDER BY date) AS previous
    FROM dates
    LEFT JOIN LATERAL (
        SELECT id, revision, status FROM outermost
        WHERE date BETWEEN valid_from AND valid_to
        ORDER BY create_date DESC, revision DESC
        LIMIT 1
    ) AS winner ON true
) AS winners
WHERE id IS DISTINCT FROM previous
