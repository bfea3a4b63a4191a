-- Lets :role log from inside its transactions, through a second connection as itself.
-- Run this with psql as a superuser, with that role's password in LOOPBACK_PASSWORD.
\set ON_ERROR_STOP on
\set password `printenv LOOPBACK_PASSWORD`
\set has_password `test -n "$LOOPBACK_PASSWORD" && echo true || echo false`
select current_database() as dbname, current_setting('port') as port \gset
set role :role;
select current_user as login, :has_password or rolsuper as can_connect
from pg_catalog.pg_roles where rolname = current_user \gset
reset role;
\if :can_connect
\else
do $$ begin raise exception 'LOOPBACK_PASSWORD must be set in the environment of psql'; end $$;
\endif

begin;
set local client_min_messages = warning;
create extension if not exists dblink schema batchwarden;
-- pg_hba.conf must ask for a password at this address: dblink refuses a login without one.
create server if not exists batchwarden_loopback foreign data wrapper dblink_fdw
    options (host '127.0.0.1', port :'port', dbname :'dbname', connect_timeout '10');
grant usage on foreign server batchwarden_loopback to :role;
drop user mapping if exists for :role server batchwarden_loopback;
create user mapping for :role server batchwarden_loopback options (user :'login', password :'password');
commit;
