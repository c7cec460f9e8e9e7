CREATE TYPE org_unidata_mdm_data.approval_state AS ENUM ('PENDING', 'APPROVED', 'DECLINED', '');
