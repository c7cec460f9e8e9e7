-- name: choose_etalon
\set lsn random(1, {last})
SELECT id AS etalon_id FROM {etalons} WHERE shard = {shard} AND lsn >= :lsn ORDER BY lsn LIMIT 1 \gset

-- name: get
{choose_etalon}
{get};

-- name: edit
-- It loads the timeline, reads an origin's next revision number, and inserts that revision.
{choose_etalon}
{timeline};
INSERT INTO {vistory} (id, origin_id, shard, revision, valid_from, valid_to, data_b)
SELECT gen_random_uuid(), v.origin_id, v.shard, v.revision + 1, v.valid_from, v.valid_to, v.data_b
FROM (SELECT id FROM {origins} WHERE etalon_id = :etalon_id LIMIT 1) AS o,
LATERAL (SELECT * FROM {vistory} WHERE origin_id = o.id ORDER BY revision DESC LIMIT 1) AS v
ON CONFLICT DO NOTHING;
