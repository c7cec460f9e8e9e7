INSERT INTO {origins} (shard, id, etalon_id, source_system)
SELECT
    %(shard)s,
    pg_temp.id('origin', key, origin),
    id,
    coalesce((ARRAY['universe', 'crm', 'erp'])[origin + 1], 'source-' || origin)
FROM planned, generate_series(0, origins - 1) AS origin
ORDER BY origin, number
