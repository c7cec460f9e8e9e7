SELECT origin.id, answer.revision, answer.status, answer.data_b
FROM {origins} AS origin,
    (VALUES (%(user)s::text, %(approver)s::boolean)) AS viewer (name, approver),
    (VALUES (%(date)s::timestamptz)) AS asked (date),
    LATERAL ({origin_as_of}) AS answer
WHERE origin.etalon_id = %(etalon_id)s
ORDER BY origin.id
