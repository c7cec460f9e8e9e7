-- name: try
-- EXISTS stops at the first lock that it gets.
SELECT CASE WHEN EXISTS (SELECT FROM generate_series(0, {host_limit} - 1) AS n
                         WHERE pg_try_advisory_xact_lock({host}, n))
            THEN EXISTS (SELECT FROM generate_series(0, {cluster_limit} - 1) AS n
                         WHERE pg_try_advisory_xact_lock({cluster}, n))
       END

-- name: gather
-- Slots that were got are kept. The first lock stops two compactions from each keeping some.
SELECT CASE WHEN pg_try_advisory_xact_lock({compaction}, 0)
            THEN (SELECT bool_and(pg_try_advisory_xact_lock({cluster}, n))
                  FROM generate_series(0, {limit} - 1) AS n)
       END
