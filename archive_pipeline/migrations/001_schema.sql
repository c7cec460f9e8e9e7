-- Format version 1: what every archive schema has, on every node.

-- One row. Its presence says that the schema is ours.
CREATE TABLE {schema}.archive_marker (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    format_version integer NOT NULL,
    shards integer NOT NULL,
    store_addresses text[] NOT NULL,
    -- A node is known by this id, so it may be renumbered or readdressed.
    node_id uuid NOT NULL DEFAULT gen_random_uuid(),
    -- The nodes' ids and addresses at the time of placing. The first has the journal.
    placed_nodes uuid[],
    placed_addresses text[],
    -- For each shard, from 0, its node's position in placed_nodes, from 0.
    placement integer[]
);

-- Kept in the transaction that writes the rows, so that a missing row shows.
CREATE TABLE {schema}.archived_count (
    kind text NOT NULL,
    shard integer NOT NULL,
    operation_id text NOT NULL,
    revisions bigint NOT NULL,
    PRIMARY KEY (kind, shard, operation_id)
);

-- In a row archived before added_at, the column's null means "not known".
CREATE TABLE {schema}.added_column (
    kind text NOT NULL,
    name text NOT NULL,
    added_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (kind, name)
);
