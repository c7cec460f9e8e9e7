-- name: gather
-- Slots that were got are kept. The first lock stops two compactions from each keeping some.
SELECT CASE WHEN pg_try_advisory_xact_lock({compaction}, 0)
            THEN (SELECT bool_and(pg_try_advisory_xact_lock({cluster}, n))
                  FROM generate_series(0, {limit} - 1) AS n)
       END
