-- A runtime role runs jobs, takes locks and works queues. It cannot change the schema.
grant usage on schema batchwarden to :role;
grant select, insert, update, delete on all tables in schema batchwarden to :role;
revoke insert, update, delete on batchwarden.schema_version from :role;
grant usage on all sequences in schema batchwarden to :role;
call batchwarden.grant_routines(:name);
