-- name: data_schema
CREATE SCHEMA org_unidata_mdm_data;

CREATE TYPE org_unidata_mdm_data.record_status AS ENUM ('ACTIVE', 'INACTIVE', 'MERGED', '');
CREATE TYPE org_unidata_mdm_data.data_shift AS ENUM ('PRISTINE', 'REVISED');
CREATE TYPE org_unidata_mdm_data.operation_type AS ENUM ('DIRECT', 'CASCADED', 'COPY');

CREATE TABLE org_unidata_mdm_data.cluster_info (shards_number int NOT NULL);
INSERT INTO org_unidata_mdm_data.cluster_info VALUES ({shards});

-- name: approval_state
CREATE TYPE org_unidata_mdm_data.approval_state AS ENUM ('PENDING', 'APPROVED', 'DECLINED', '');

-- name: tables
CREATE SCHEMA IF NOT EXISTS {schema};

CREATE TABLE {etalons} (
    shard int NOT NULL,
    lsn bigserial,
    id uuid NOT NULL,
    name varchar(256) NOT NULL,
    status org_unidata_mdm_data.record_status NOT NULL DEFAULT 'ACTIVE'
    {ends}
) PARTITION BY LIST (shard);

CREATE TABLE {origins} (
    shard int NOT NULL,
    id uuid NOT NULL,
    etalon_id uuid NOT NULL,
    source_system varchar(256) NOT NULL DEFAULT 'universe',
    initial_owner uuid
    {external_id}
) PARTITION BY LIST (shard);

CREATE TABLE {vistory} (
    id uuid NOT NULL,
    origin_id uuid NOT NULL,
    shard int NOT NULL,
    revision int NOT NULL,
    valid_from timestamptz,
    valid_to timestamptz,
    {data_a}
    data_b bytea,
    create_date timestamptz NOT NULL DEFAULT date_trunc('milliseconds', clock_timestamp()),
    created_by varchar(256) NOT NULL DEFAULT 'admin',
    status org_unidata_mdm_data.record_status NOT NULL DEFAULT 'ACTIVE',
    {approval}
    shift org_unidata_mdm_data.data_shift NOT NULL DEFAULT 'PRISTINE',
    operation_type org_unidata_mdm_data.operation_type NOT NULL DEFAULT 'DIRECT',
    operation_id text,
    major int NOT NULL DEFAULT 6,
    minor int NOT NULL DEFAULT 0
) PARTITION BY LIST (shard);

-- name: indexes
CREATE INDEX ON {etalons} (shard, lsn);
CREATE INDEX ON {etalons} USING hash (id);
CREATE INDEX ON {origins} (shard, id);
CREATE INDEX ON {origins} USING hash (etalon_id);
CREATE UNIQUE INDEX ON {vistory} (origin_id, revision);

-- name: indexes_2020
ALTER TABLE {vistory} ADD PRIMARY KEY (shard, id);
CREATE INDEX ON {vistory} (valid_from, valid_to);

-- name: foreign_server
CREATE EXTENSION IF NOT EXISTS postgres_fdw;
CREATE SERVER {server} FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host {host}, port {port}, dbname {database});
CREATE USER MAPPING FOR PUBLIC SERVER {server} OPTIONS (user {user}, password {password});
