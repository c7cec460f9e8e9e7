-- The revisions of `origin`, alike in both layouts, with unbounded ends as infinities.
SELECT
    id, revision, create_date, created_by, status, data_b,
    coalesce(valid_from, '-infinity') AS valid_from,
    coalesce(valid_to, 'infinity') AS valid_to,
    {approval} AS approval
FROM {vistory}
WHERE origin_id = origin.id
