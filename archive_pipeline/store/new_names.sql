-- name: names_after
SELECT name::text, max(lsn)
FROM (SELECT name, lsn FROM {etalons}
      WHERE shard = {shard} AND lsn > $1::bigint ORDER BY lsn LIMIT 50000) AS next
GROUP BY name
