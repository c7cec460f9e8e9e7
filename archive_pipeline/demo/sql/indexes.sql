CREATE INDEX ON {etalons} (shard, lsn);
CREATE INDEX ON {etalons} USING hash (id);
CREATE INDEX ON {origins} (shard, id);
CREATE INDEX ON {origins} USING hash (etalon_id);
CREATE UNIQUE INDEX ON {vistory} (origin_id, revision);
