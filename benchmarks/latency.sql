-- name: read
\set lsn random({first}, {last})
SELECT o.id, v.revision, v.data_b
FROM (SELECT id FROM {etalons} WHERE shard = {shard} AND lsn >= :lsn ORDER BY lsn LIMIT 1) AS e
JOIN {origins} o ON o.etalon_id = e.id,
LATERAL (SELECT revision, data_b FROM {vistory}
         WHERE origin_id = o.id
           AND '2019-06-01' BETWEEN coalesce(valid_from, '-infinity') AND coalesce(valid_to, 'infinity')
         ORDER BY revision DESC LIMIT 1) AS v;

-- name: append
\set lsn random({first}, {last})
INSERT INTO {vistory} (id, origin_id, shard, revision, valid_from, valid_to, data_b)
SELECT gen_random_uuid(), v.origin_id, v.shard, v.revision + 1, v.valid_from, v.valid_to, v.data_b
FROM (SELECT id FROM {etalons} WHERE shard = {shard} AND lsn >= :lsn ORDER BY lsn LIMIT 1) AS e,
LATERAL (SELECT id FROM {origins} WHERE etalon_id = e.id LIMIT 1) AS o,
LATERAL (SELECT * FROM {vistory} WHERE origin_id = o.id ORDER BY revision DESC LIMIT 1) AS v
ON CONFLICT DO NOTHING;
