-- Format version 5: what every archive schema gains over version 1, on every node. No statement rewrites a table.

-- How far the node has got. The live store remembers one row, and so knows this archive from its copies.
CREATE TABLE {schema}.archive_history (
    counter bigint PRIMARY KEY,
    token uuid NOT NULL DEFAULT gen_random_uuid(),
    written_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- The revisions that the node held then.
    revisions bigint NOT NULL,
    wal_position pg_lsn NOT NULL DEFAULT pg_current_wal_insert_lsn()
);

-- What the store knew of each origin that has revisions here. After a wipe nothing else can tell.
-- An origin has a row for each etalon that we have seen it in. A null means "not known".
CREATE TABLE {schema}.archived_origin (
    origin_id uuid NOT NULL,
    etalon_id uuid NOT NULL,
    shard integer NOT NULL,
    kind text NOT NULL,
    etalon_name text NOT NULL,
    -- The record that a relation leaves, or that a classification is of.
    record_id uuid,
    initial_owner uuid,
    source_system text,
    external_id text,
    -- The shard comes first, so that a pass writes to one part of the index.
    PRIMARY KEY (shard, origin_id, etalon_id, kind)
);
-- The planner's statistics would keep external ids after their rows are erased.
ALTER TABLE {schema}.archived_origin ALTER COLUMN external_id SET STATISTICS 0;

-- Each list of columns that checksums were computed over, in their order.
CREATE TABLE {schema}.checksum_layout (
    id integer PRIMARY KEY,
    kind text NOT NULL,
    columns jsonb NOT NULL
);

ALTER TABLE IF EXISTS {schema}.record_vistory ADD COLUMN archive_checksum bigint;
ALTER TABLE IF EXISTS {schema}.relation_vistory ADD COLUMN archive_checksum bigint;
ALTER TABLE IF EXISTS {schema}.classifier_vistory ADD COLUMN archive_checksum bigint;

-- The planner's statistics quote payloads, and would keep them after a purge. Giving a column the type that it
-- has clears them and rewrites nothing. A column that a view or an index depends on is left alone.
DO $migration$
DECLARE
    payload record;
BEGIN
    FOR payload IN
        SELECT c.oid::regclass AS parent, a.attname, format_type(a.atttypid, a.atttypmod) AS type
        FROM pg_class c
        JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname IN ('data_a', 'data_b')
        WHERE c.relkind = 'p'
          AND c.relnamespace = (SELECT relnamespace FROM pg_class
                                WHERE oid = (SELECT tableoid FROM {schema}.archive_marker))
          AND NOT EXISTS (SELECT FROM pg_partition_tree(c.oid) part
                          JOIN pg_attribute same ON (same.attrelid, same.attname) = (part.relid, a.attname)
                          JOIN pg_depend d ON (d.refobjid, d.refobjsubid) = (part.relid, same.attnum))
    LOOP
        EXECUTE format('ALTER TABLE %s ALTER %2$I TYPE %3$s, ALTER %2$I SET STATISTICS 0',
                       payload.parent, payload.attname, payload.type);
    END LOOP;
END
$migration$;

-- The checksums of the rows that version 1 wrote. Updating those rows would double the archive's size.
CREATE TABLE {schema}.backfilled_checksum (
    origin_id uuid NOT NULL,
    id uuid NOT NULL,
    checksum bigint NOT NULL,
    revision integer NOT NULL,
    shard integer NOT NULL,
    kind text NOT NULL,
    PRIMARY KEY (kind, shard, origin_id, revision, id)
);

-- For each partition that version 1 wrote to, the last key that has its checksum and its archived_origin.
CREATE TABLE {schema}.backfill_progress (
    kind text NOT NULL,
    shard integer NOT NULL,
    origin_id uuid,
    revision integer,
    id uuid,
    done boolean NOT NULL DEFAULT false,
    PRIMARY KEY (kind, shard)
);
INSERT INTO {schema}.backfill_progress (kind, shard)
SELECT DISTINCT kind, shard FROM {schema}.archived_count WHERE revisions <> 0;

-- The cold tier's files. A file's row is written before the file is. Only 'listed' files hold the archive's revisions.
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
