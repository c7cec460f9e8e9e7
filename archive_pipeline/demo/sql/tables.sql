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
    source_system varchar(256) NOT NULL DEFAULT 'universe'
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
