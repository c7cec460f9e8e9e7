SELECT origin.id, timeline.date::text, timeline.revision, timeline.status
FROM {origins} AS origin,
    (VALUES (%(user)s::text, %(approver)s::boolean)) AS viewer (name, approver),
    LATERAL ({origin_timeline}) AS timeline
WHERE origin.etalon_id = %(etalon_id)s
ORDER BY origin.id, timeline.date
