-- Format version 4: the list of the cold tier's files, in every archive schema, on every node.

-- A file's row is written before the file is. Only the files that are 'listed' hold the archive's revisions.
CREATE TABLE {schema}.cold_file (
    id uuid PRIMARY KEY,
    kind text NOT NULL,
    shard integer NOT NULL,
    -- Its path under data.cold.url.
    name text NOT NULL,
    state text NOT NULL DEFAULT 'writing' CHECK (state IN ('writing', 'listed', 'replaced', 'abandoned')),
    changed_at timestamptz NOT NULL DEFAULT now(),
    job_execution_id bigint NOT NULL,
    -- The rest is null until the file is listed.
    bytes bigint,
    sha256 text,
    revisions bigint,
    uncompressed_bytes bigint,
    first_origin uuid,
    last_origin uuid,
    -- How many of its revisions each operation archived.
    operations jsonb,
    -- Its columns and their types, with the names and types that the archive's table has given them since.
    columns jsonb
);
CREATE INDEX ON {schema}.cold_file (kind, shard);

-- Which revisions of which origins each listed file has. So `run` finds a duplicate without reading a file.
CREATE TABLE {schema}.frozen_origin (
    origin_id uuid NOT NULL,
    file_id uuid NOT NULL,
    shard integer NOT NULL,
    revisions integer NOT NULL,
    numbers int8multirange NOT NULL,
    PRIMARY KEY (shard, origin_id, file_id)
);

-- What this node knows of the parts that are no longer, or never were, where archive_marker placed them.
-- A part is a shard, or with -1 the journal. Of all nodes' rows for a part, the highest generation is right.
CREATE TABLE {schema}.moved_part (
    part integer PRIMARY KEY,
    generation integer NOT NULL,
    node_id uuid NOT NULL,
    address text NOT NULL,
    -- The rest is null unless this node is getting the part, is giving it up, or has a copy to delete.
    state text CHECK (state IN ('copying', 'ready', 'leaving', 'void')),
    token uuid,
    receiver_id uuid,
    receiver_address text,
    progress jsonb
);
-- Whoever may read archive_marker needs this too, to find the journal.
GRANT SELECT ON {schema}.moved_part TO PUBLIC;
