-- name: packed
array_send(array_agg(v.origin_id)),
array_send(array_agg(v.id)),
array_send(array_agg(v.revision)),
array_send(array_agg(coalesce(v.valid_from, '-infinity'))),
array_send(array_agg(coalesce(v.valid_to, 'infinity'))),
array_send(array_agg(coalesce(v.create_date, '-infinity'))),
array_send(array_agg({state}))
