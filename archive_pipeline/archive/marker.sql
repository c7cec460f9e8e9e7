-- name: version
SELECT format_version FROM {schema}.archive_marker

-- name: read
SELECT shards, store_addresses, node_id, placed_nodes, placed_addresses, placement
FROM {schema}.archive_marker

-- name: create
INSERT INTO {schema}.archive_marker (format_version, shards, store_addresses) VALUES ($1, $2, $3)

-- name: place
UPDATE {schema}.archive_marker
SET placed_nodes = $1, placed_addresses = $2, placement = $3
WHERE placement IS NULL
