-- The session in which `run --sql` or `serve` runs a job's SQL.

-- Marks the parts that this session has just acquired as the runner's hold, and returns its holder id.
create or replace function batchwarden.runner_begin(p_key bigint) returns bigint
language sql
return case when pg_advisory_lock(p_key + 5) is not null then batchwarden.holder_begin() end;

-- Whether a runner holds this session for a job.
create or replace function batchwarden.runner_owns_session() returns boolean
language sql
return exists (select from batchwarden.lock_holder
               where case when lease is null and backend_pid = pg_backend_pid()
                          then batchwarden.lock_backend_lives(backend_pid, backend_role, attached_at, backend_name) is not false end);

-- The advisory locks that the job itself has taken.
create or replace function batchwarden.runner_strays()
returns table (high oid, low oid, is_pair boolean, is_shared boolean)
language sql
begin atomic
    select classid, objid, objsubid = 2, mode = 'ShareLock' from pg_lock_status() as l
    where locktype = 'advisory' and pid = pg_backend_pid() and not exists (
        select from batchwarden.lock_holder as h
        where h.backend_pid = l.pid and case l.objsubid
            when 1 then h.key = (l.classid::bigint << 32 | l.objid::bigint) & -16
            else h.holder & 2147483647 = l.objid::bigint end);
end;

-- Drops the job's own locks, prepared statements and dblink connections.
create or replace function batchwarden.runner_start_over() returns void
language plpgsql set search_path = pg_catalog, pg_temp set client_min_messages = error as $$
declare
    v_lock record;
    v_key bigint;
    v_statement text;
begin
    for v_lock in select * from batchwarden.runner_strays() loop
        v_key := v_lock.high::bigint << 32 | v_lock.low::bigint;
        -- An advisory lock is reentrant, so it may need several releases.
        while (case when v_lock.is_pair and v_lock.is_shared then pg_advisory_unlock_shared(v_lock.high::integer, v_lock.low::integer)
                    when v_lock.is_pair then pg_advisory_unlock(v_lock.high::integer, v_lock.low::integer)
                    when v_lock.is_shared then pg_advisory_unlock_shared(v_key)
                    else pg_advisory_unlock(v_key) end) loop
        end loop;
    end loop;
    for v_statement in
        select format('deallocate %I', name) from pg_prepared_statements where from_sql
        union all
        select format('select %1$s.dblink_disconnect(unnest(%1$s.dblink_get_connections()))', extnamespace::regnamespace)
        from pg_extension where extname = 'dblink' and has_schema_privilege(extnamespace, 'usage')
    loop
        execute v_statement;
    end loop;
end $$;
