-- name: archive_table
CREATE TABLE {archive} (LIKE {vistory}, UNIQUE (origin_id, revision, id))

-- name: covered
-- A revision is covered when the periods of its origin's higher revisions contain its own.
SELECT ctid AS tid, origin_id, revision, create_date,
       coalesce(range_agg(period) OVER (PARTITION BY origin_id ORDER BY revision DESC
                                        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) @> period,
                false) AS covered
FROM {vistory},
     LATERAL (SELECT tstzrange(coalesce(valid_from, '-infinity'),
                               coalesce(valid_to + interval '1 millisecond', 'infinity')) AS period) AS p

-- name: keep_1
SELECT tid FROM ({covered}) AS r WHERE covered

-- name: keep_n
SELECT tid
FROM (SELECT tid, covered,
             count(*) OVER (PARTITION BY o.etalon_id) - {keep} AS surplus,
             row_number() OVER (PARTITION BY o.etalon_id
                                ORDER BY NOT covered, create_date, revision, origin_id) AS turn
      FROM ({covered}) AS r JOIN {origins} o ON o.id = r.origin_id) AS queued
WHERE covered AND turn <= surplus

-- name: move
WITH moved AS (DELETE FROM {vistory} WHERE ctid = ANY(ARRAY({tids})) RETURNING *)
INSERT INTO {archive} SELECT * FROM moved

-- name: digest
SELECT count(*), coalesce(sum(hashtextextended(concat(origin_id, revision, id, md5(data_b)), 0)), 0) FROM {archive}

-- name: edit
-- One more revision, like its highest, for one origin of every hundredth etalon.
INSERT INTO {vistory} (id, origin_id, shard, revision, valid_from, valid_to, data_b, create_date)
SELECT gen_random_uuid(), v.origin_id, v.shard, v.revision + 1, v.valid_from, v.valid_to, v.data_b,
       v.create_date + interval '1 second'
FROM (SELECT id, row_number() OVER (ORDER BY lsn) AS number FROM {etalons}) AS e,
     LATERAL (SELECT id FROM {origins} WHERE etalon_id = e.id ORDER BY id LIMIT 1) AS o,
     LATERAL (SELECT * FROM {vistory} WHERE origin_id = o.id ORDER BY revision DESC LIMIT 1) AS v
WHERE mod(e.number, 100) = 1
