-- name: try
-- EXISTS stops at the first lock that it gets.
SELECT CASE WHEN EXISTS (SELECT FROM generate_series(0, {host_limit} - 1) AS n
                         WHERE pg_try_advisory_xact_lock({host}, n))
            THEN EXISTS (SELECT FROM generate_series(0, {cluster_limit} - 1) AS n
                         WHERE pg_try_advisory_xact_lock({cluster}, n))
       END
