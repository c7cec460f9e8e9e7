CREATE SCHEMA org_unidata_mdm_data;

CREATE TYPE org_unidata_mdm_data.record_status AS ENUM ('ACTIVE', 'INACTIVE', 'MERGED', '');
CREATE TYPE org_unidata_mdm_data.data_shift AS ENUM ('PRISTINE', 'REVISED');
CREATE TYPE org_unidata_mdm_data.operation_type AS ENUM ('DIRECT', 'CASCADED', 'COPY');

CREATE TABLE org_unidata_mdm_data.cluster_info (shards_number int NOT NULL);
INSERT INTO org_unidata_mdm_data.cluster_info VALUES ({shards});
