-- An advisory lock serializes migrations. Waiting for it blocks no other session; waiting for a table would, so
-- lock_timeout is short. The server terminates a session that stalls mid-transaction.
begin isolation level read committed;
set local search_path = pg_catalog;
set local client_min_messages = warning;
set local standard_conforming_strings = on;
set local idle_in_transaction_session_timeout = '10s';
do $$ begin perform pg_advisory_xact_lock(1650553955, 1); end $$;
set local lock_timeout = '3s';

-- The catalogs are read as tables, because the session's name cache may predate the wait above.
do $$
declare
    v_schema oid := (select oid from pg_namespace where nspname = 'batchwarden');
begin
    if v_schema is null then
        create schema batchwarden;
    end if;
    if not exists (select from pg_class where relnamespace = v_schema and relname = 'schema_version') then
        create table batchwarden.schema_version (version bigint not null, suits_from bigint not null);
        alter table batchwarden.schema_version replica identity full;
        insert into batchwarden.schema_version values (0, 0);
    end if;

    perform set_config('batchwarden.migrating_role', current_user, true),
            set_config('batchwarden.previous_version', version::text, true),
            set_config('batchwarden.previous_checksum', coalesce(to_jsonb(v) ->> 'routines_checksum', ''), true)
    from batchwarden.schema_version v;
    perform set_config('batchwarden.previous_objects', array(
        select oid from pg_class where relnamespace = v_schema
        union all select oid from pg_proc where pronamespace = v_schema)::text, true);

    -- New objects belong to the owner of the existing ones, also when a superuser migrates.
    perform set_config('role', pg_get_userbyid(relowner), true) from pg_class
    where oid = 'batchwarden.schema_version'::regclass and pg_has_role(relowner, 'member');
end $$;
