CREATE EXTENSION IF NOT EXISTS postgres_fdw;
CREATE SERVER {server} FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host {host}, port {port}, dbname {database});
CREATE USER MAPPING FOR PUBLIC SERVER {server} OPTIONS (user {user}, password {password});
