-- Format version 6: the addresses at which a node may be written to. A copy of the node has another one.

-- The addresses that are known to lead to this very database. It is null until the node is placed, and
-- after a migration until the same command has recorded the addresses in use.
ALTER TABLE {schema}.archive_marker ADD COLUMN own_addresses text[];

-- The addresses that only `adopt` has accepted. The database there may be a copy, which has inherited
-- own_addresses from its original.
ALTER TABLE {schema}.archive_marker ADD COLUMN adopted_addresses text[] NOT NULL DEFAULT ARRAY[]::text[];
