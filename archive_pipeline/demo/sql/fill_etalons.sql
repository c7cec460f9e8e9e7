INSERT INTO {etalons} (shard, lsn, id, name {ends})
SELECT %(shard)s, number + 1, id, name {ends} FROM planned ORDER BY number
