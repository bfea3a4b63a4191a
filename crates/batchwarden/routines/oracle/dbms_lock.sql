-- Oracle's DBMS_LOCK, as a wrapper of session_locks.sql.

create schema if not exists dbms_lock;
create schema if not exists dbms_session;
-- The USAGE privilege on the schema batchwarden controls who may acquire locks.
grant usage on schema dbms_lock, dbms_session to public;

create or replace function dbms_lock.nl_mode() returns integer language sql immutable parallel safe return 1;
create or replace function dbms_lock.ss_mode() returns integer language sql immutable parallel safe return 2;
create or replace function dbms_lock.sx_mode() returns integer language sql immutable parallel safe return 3;
create or replace function dbms_lock.s_mode() returns integer language sql immutable parallel safe return 4;
create or replace function dbms_lock.ssx_mode() returns integer language sql immutable parallel safe return 5;
create or replace function dbms_lock.x_mode() returns integer language sql immutable parallel safe return 6;
create or replace function dbms_lock.maxwait() returns integer language sql immutable parallel safe return 32767;

-- A handle is the key itself, so it needs no row and is the same in every session.
create or replace procedure dbms_lock.allocate_unique(
    lockname text, inout lockhandle text, expiration_secs double precision default 864000)
language plpgsql as $$
begin
    lockhandle := 'L' || pg_catalog.lpad(pg_catalog.to_hex(batchwarden.lock_named(lockname, expiration_secs)), 16, '0');
end $$;

create or replace procedure dbms_lock.allocate_unique(
    lockname text, inout lockhandle varchar, expiration_secs double precision default 864000)
language plpgsql as $$
declare
    v_handle text;
begin
    call dbms_lock.allocate_unique(lockname, v_handle, expiration_secs);
    lockhandle := v_handle;
end $$;

create or replace procedure dbms_lock.allocate_unique_autonomous(
    lockname text, inout lockhandle text, expiration_secs double precision default 864000)
language plpgsql as $$
begin
    call dbms_lock.allocate_unique(lockname, lockhandle, expiration_secs);
end $$;

create or replace procedure dbms_lock.allocate_unique_autonomous(
    lockname text, inout lockhandle varchar, expiration_secs double precision default 864000)
language plpgsql as $$
begin
    call dbms_lock.allocate_unique(lockname, lockhandle, expiration_secs);
end $$;

-- Numeric parameters are double precision, to which every numeric type casts implicitly. An invalid argument becomes
-- null, and the underlying functions are strict.
create or replace function dbms_lock.key_of(id double precision) returns bigint
language sql immutable
return case when id = trunc(id) and (id between 0 and 1073741823 or id between 2000000000 and 2147483647)
            then batchwarden.lock_id_key(id::bigint) end;

create or replace function dbms_lock.key_of(lockhandle text) returns bigint
language sql immutable
return case when lockhandle collate "C" ~ '^L[0-9a-f]{15}0$' then ('x' || substr(lockhandle, 2))::bit(64)::bigint end;

create or replace function dbms_lock.mode_of(lockmode double precision) returns integer
language sql immutable
return case when lockmode in (6, 4, 1, 2, 3, 5) then lockmode::integer end;

create or replace function dbms_lock.timeout_of(timeout double precision) returns double precision
language sql immutable
return case when timeout < 32767 then case when timeout >= 0 then timeout end when timeout <> 'NaN' then 1e9 end;

create or replace function dbms_lock.request(
    id double precision, lockmode double precision default 6, timeout double precision default 32767,
    release_on_commit boolean default false)
returns integer
language plpgsql as $$
begin
    return coalesce(batchwarden.lock_request(
        dbms_lock.key_of(id), dbms_lock.mode_of(lockmode), dbms_lock.timeout_of(timeout), release_on_commit), 3);
end $$;

create or replace function dbms_lock.convert(
    id double precision, lockmode double precision, timeout double precision default 32767)
returns integer
language plpgsql as $$
begin
    return coalesce(batchwarden.lock_convert(
        dbms_lock.key_of(id), dbms_lock.mode_of(lockmode), dbms_lock.timeout_of(timeout)), 3);
end $$;

create or replace function dbms_lock.release(id double precision) returns integer
language plpgsql as $$
begin
    return coalesce(batchwarden.lock_release(dbms_lock.key_of(id)), 3);
end $$;

create or replace function dbms_lock.request(
    lockhandle text, lockmode double precision default 6, timeout double precision default 32767,
    release_on_commit boolean default false)
returns integer
language plpgsql as $$
begin
    return coalesce(batchwarden.lock_request(
        dbms_lock.key_of(lockhandle), dbms_lock.mode_of(lockmode), dbms_lock.timeout_of(timeout), release_on_commit),
        case when dbms_lock.key_of(lockhandle) is null then 5 else 3 end);
end $$;

create or replace function dbms_lock.convert(
    lockhandle text, lockmode double precision, timeout double precision default 32767)
returns integer
language plpgsql as $$
begin
    return coalesce(batchwarden.lock_convert(
        dbms_lock.key_of(lockhandle), dbms_lock.mode_of(lockmode), dbms_lock.timeout_of(timeout)),
        case when dbms_lock.key_of(lockhandle) is null then 5 else 3 end);
end $$;

create or replace function dbms_lock.release(lockhandle text) returns integer
language plpgsql as $$
begin
    return coalesce(batchwarden.lock_release(dbms_lock.key_of(lockhandle)), 5);
end $$;

create or replace procedure dbms_session.sleep(seconds double precision)
language plpgsql as $$
begin
    if (seconds between 0 and 21474836.47) is not true then
        raise invalid_parameter_value using message = 'sleep takes 0 to 21474836.47 seconds';
    end if;
    perform pg_catalog.pg_sleep(seconds);
end $$;

create or replace procedure dbms_lock.sleep(seconds double precision)
language plpgsql as $$
begin
    call dbms_session.sleep(seconds);
end $$;

-- A name has one row in lock_name for each time that its retention was extended.
create or replace view dbms_lock.dbms_lock_allocated with (security_barrier) as
select name, key as lockid, max(expires_at) as expiration
from batchwarden.lock_name
where has_schema_privilege('batchwarden', 'usage')
group by name, key;
grant select on dbms_lock.dbms_lock_allocated to public;
