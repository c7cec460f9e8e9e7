SELECT max(create_date)
FROM {origins} AS origin, LATERAL ({revisions}) AS revisions
WHERE origin.etalon_id = %(etalon_id)s AND approval = 'APPROVED'
