-- name: linked
SELECT id, coalesce(name::text, ''), status::text = 'INACTIVE', {other_end}::uuid, {is_incoming}
FROM {etalons} WHERE {column} = $1::uuid AND status::text IS DISTINCT FROM 'MERGED'
