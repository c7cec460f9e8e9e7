-- A declined revision keeps its number, which the unique index would not give out again.
SELECT origin.id, (SELECT coalesce(max(revision), 0) + 1 FROM ({revisions}) AS revisions)
FROM {origins} AS origin
WHERE origin.etalon_id = %(etalon_id)s
