ALTER TABLE {vistory} ADD PRIMARY KEY (shard, id);
CREATE INDEX ON {vistory} (valid_from, valid_to);
