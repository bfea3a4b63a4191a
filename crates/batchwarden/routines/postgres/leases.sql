-- The locks of batchwarden's clients: the advisory lock parts of locks.sql, plus a row in lock_holder.

-- Returns a new holder id, which is alive until holder_end is called or this session ends.
create or replace function batchwarden.holder_begin() returns bigint
language sql
return case when pg_advisory_lock(@MARKER_LOCK_CLASS@, (nextval('batchwarden.lock_fence') & 2147483647)::integer) is not null
            then currval('batchwarden.lock_fence') end;

create or replace function batchwarden.holder_end(p_holder bigint) returns boolean
language sql
return case when pg_try_advisory_xact_lock(@MARKER_LOCK_CLASS@, (p_holder & 2147483647)::integer)
            then pg_advisory_unlock(@MARKER_LOCK_CLASS@, (p_holder & 2147483647)::integer) else false end;

-- Whether the holder still holds its lock. It is stable so that it reads leases in the calling query's snapshot, where
-- a run that has just ended still has both its status and its lease.
create or replace function batchwarden.is_alive(holder bigint) returns boolean
language plpgsql stable as $$
declare
    v_holder bigint := holder;
    v_low_bits integer := v_holder & 2147483647;
    v_expires_at timestamptz;
begin
    select h.expires_at into v_expires_at from batchwarden.lock_holder as h where h.holder = v_holder;
    if v_expires_at > pg_catalog.statement_timestamp() or v_holder is null then
        return v_holder is not null;
    -- After a clock jump, a lease may be expired while its session still holds the lock. A pooler may have reassigned
    -- that session's backend to a later holder.
    elsif v_expires_at is not null then
        return exists (
            select from batchwarden.lock_holder as h
            join batchwarden.lock_session as s on s.pid = h.backend_pid and s.key = h.key and s.held is not null
            where h.holder = v_holder and not exists (
                select from batchwarden.lock_holder as later
                where later.key = h.key and later.holder > h.holder and batchwarden.lock_conflicts(later.mode, h.mode)));
    -- A standby cannot see the primary's sessions.
    elsif pg_catalog.pg_is_in_recovery() then
        return found;
    elsif (case when pg_catalog.pg_try_advisory_lock_shared(@MARKER_LOCK_CLASS@, v_low_bits)
                then pg_catalog.pg_advisory_unlock_shared(@MARKER_LOCK_CLASS@, v_low_bits) end) is null then
        return true;
    end if;
    -- A session never conflicts with itself, and a SQL job may have dropped its advisory locks.
    return exists (
        select from pg_catalog.pg_locks
        where locktype = 'advisory' and classid = @MARKER_LOCK_CLASS@ and objid = v_low_bits and objsubid = 2
          and pid = pg_catalog.pg_backend_pid())
        or exists (
            select from batchwarden.lock_holder as h
            where h.holder = v_holder
              and batchwarden.lock_backend_lives(h.backend_pid, h.backend_role, h.attached_at, h.backend_name) is not false);
end $$;

-- Registers this session as a waiter. The server terminates it if its client dies, or idles for p_idle after the grant.
create or replace function batchwarden.lease_queue(
    p_key bigint, p_name text, p_mode integer, p_host text, p_pid integer, p_converts bigint,
    p_within bigint[], p_idle text)
returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    delete from batchwarden.lock_waiter where backend_pid in (
        select backend_pid from batchwarden.lock_waiter
        where backend_pid = pg_backend_pid() or not exists (select from pg_stat_get_activity(backend_pid))
        for update skip locked);
    insert into batchwarden.lock_waiter
    values (pg_backend_pid(), p_key, p_name, p_host, p_pid, clock_timestamp(), p_converts, p_within);
    perform pg_advisory_lock_shared(p_key + 8 + p_mode), set_config('idle_session_timeout', p_idle, false);
    begin
        perform set_config('client_connection_check_interval', '250', false);
    exception when invalid_parameter_value then
        null; -- Servers on Windows lack it.
    end;
end $$;

create or replace function batchwarden.lease_unqueue(p_key bigint, p_mode integer) returns void
language plpgsql as $$
begin
    delete from batchwarden.lock_waiter where backend_pid = pg_catalog.pg_backend_pid();
    -- A job that outlives its client must keep its session and its lock.
    perform pg_catalog.pg_advisory_unlock_shared(p_key + 8 + p_mode),
            pg_catalog.set_config('client_connection_check_interval', '0', false);
    unlisten batchwarden_lock;
end $$;

-- Acquires a lock without waiting, and returns its holder id, which is also its fencing token. p_how is:
--
--   'first'    the session has no other hold of this lock
--   'another'  it has, for another guard, so the server would let it bypass the queue
--   'granted'  it has just waited for the parts. The lease is written only now, on the client's request,
--              so that a waiter which has died leaves none.
--
-- Until the last step the parts are transaction-level locks, so an error releases them.
create or replace function batchwarden.lease_acquire(
    p_key bigint, p_name text, p_mode integer, p_host text, p_pid integer, p_process text,
    p_lease double precision, p_idle text, p_how text)
returns bigint
language plpgsql as $$
declare
    v_is_fast_path boolean := p_how = 'first' and p_mode = 6 and not pg_catalog.pg_is_in_recovery();
    v_lease interval := p_lease * interval '1 second';
    v_now timestamptz;
    v_holder bigint;
    v_ignored text;
begin
    if v_is_fast_path then
        v_is_fast_path := pg_catalog.pg_try_advisory_xact_lock(p_key);
        perform from batchwarden.lock_holder where key = p_key;
        v_is_fast_path := v_is_fast_path and not found;
    end if;
    if not v_is_fast_path then
        if not batchwarden.lease_take(p_key, p_mode, p_how) then
            return null;
        end if;
    end if;

    v_now := pg_catalog.clock_timestamp();
    v_holder := pg_catalog.nextval('batchwarden.lock_fence');
    insert into batchwarden.lock_holder values (
        v_holder, p_key, p_name, p_mode, p_host, p_pid, p_process, v_now, v_lease, v_now + v_lease,
        pg_catalog.pg_backend_pid(), v_now);
    v_ignored := pg_catalog.set_config('idle_session_timeout', p_idle, false);
    if p_mode = 6 then
        v_ignored := pg_catalog.pg_try_advisory_lock(p_key);
    else
        v_ignored := batchwarden.lock_keep(p_key, p_mode);
    end if;
    return v_holder;
end $$;

-- Acquires a lock's parts for the transaction, in any mode, and deletes the rows of dead holders.
create or replace function batchwarden.lease_take(p_key bigint, p_mode integer, p_how text) returns boolean
language plpgsql as $$
begin
    if p_how = 'granted' then
        perform batchwarden.lease_unqueue(p_key, p_mode);
    else
        perform batchwarden.lock_refuse_standby();
        if p_how = 'another' and p_mode <> 1 then
            if batchwarden.lock_is_leased(p_key, p_mode, 0, null) or not batchwarden.lock_part_is_free(p_key + 14) then
                return false;
            end if;
        end if;
        if batchwarden.lock_take(p_key, p_mode, 0) <> 0 then
            return false;
        end if;
        delete from batchwarden.lock_holder where holder in (
            select holder from batchwarden.lock_holder as h
            where case when lease is null then not batchwarden.is_alive(holder) else expires_at < pg_catalog.now() end
              and not exists (select from batchwarden.lock_part as p where p.pid = h.backend_pid and p.key = h.key)
            for update skip locked);
    end if;
    return case when batchwarden.lock_keep_until_commit(p_key, p_mode) then batchwarden.lock_drop(p_key, p_mode) end;
end $$;

-- Releases a hold, from any session. The parts become transaction-level locks, so the next holder wakes only after the
-- lease's deletion is visible.
--
-- If there is a waiter, the commit is asynchronous, since the next lease's commit flushes it. At worst a crash restores
-- the lease, and the lock stays held until that expires.
create or replace function batchwarden.lease_release(p_holder bigint, p_idle text default null) returns void
language plpgsql as $$
declare
    v_key bigint;
    v_mode integer;
    v_is_own_session boolean;
    v_ignored text;
begin
    delete from batchwarden.lock_holder where holder = p_holder
    returning key, mode, backend_pid = pg_catalog.pg_backend_pid() into v_key, v_mode, v_is_own_session;
    if v_is_own_session and (case when pg_catalog.pg_try_advisory_lock(v_key + 14)
                        then pg_catalog.pg_advisory_unlock(v_key + 14) end) is null then
        v_ignored := pg_catalog.set_config('synchronous_commit', 'off', true);
    end if;
    if v_is_own_session and v_mode = 6 then
        v_ignored := case when pg_catalog.pg_try_advisory_xact_lock(v_key) then pg_catalog.pg_advisory_unlock(v_key) end;
    elsif v_is_own_session then
        v_ignored := case when batchwarden.lock_keep_until_commit(v_key, v_mode) then batchwarden.lock_drop(v_key, v_mode) end;
    elsif found then
        perform pg_catalog.pg_notify('batchwarden_lock', v_key::text);
    end if;
    if p_idle is not null then
        v_ignored := pg_catalog.set_config('idle_session_timeout', p_idle, false);
    end if;
end $$;

-- Detaches holds from their session, leaving only their leases, so that another session can attach them. A session that
-- has lost its client may not have detected that, so it is terminated.
create or replace function batchwarden.lease_detach(p_holders bigint[], p_from_here boolean) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    if p_from_here then
        perform batchwarden.lock_drop(key, mode) from batchwarden.lock_holder
        where holder = any (p_holders) and backend_pid = pg_backend_pid();
    else
        perform pg_terminate_backend(a.pid) from pg_stat_activity as a
        where a.pid <> pg_backend_pid() and a.pid in (
            select h.backend_pid
            from batchwarden.lock_holder as h
            join batchwarden.lock_part as p on p.pid = h.backend_pid and p.key = h.key
            where h.holder = any (p_holders) and a.backend_start <= h.attached_at);
    end if;
    update batchwarden.lock_holder set backend_pid = null, attached_at = null where holder = any (p_holders);
end $$;

-- Acquires the parts of detached holds without waiting. Returns true if all are attached.
create or replace function batchwarden.lease_attach(p_holders bigint[]) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    v_hold record;
    v_are_all_attached boolean := true;
begin
    for v_hold in
        select holder, key, mode from batchwarden.lock_holder
        where holder = any (p_holders) and backend_pid is null
    loop
        if batchwarden.lock_take(v_hold.key, v_hold.mode, 0, p_own => v_hold.holder) = 0 then
            update batchwarden.lock_holder set backend_pid = pg_backend_pid(), attached_at = clock_timestamp()
            where holder = v_hold.holder;
            if not found then
                perform batchwarden.lock_drop(v_hold.key, v_hold.mode);
            end if;
            perform pg_notify('batchwarden_lock', v_hold.key::text);
        else
            v_are_all_attached := false;
        end if;
    end loop;
    return v_are_all_attached;
end $$;

-- The first step of a conversion, which may wait: changes the parts. Returns the result code of lock_take.
create or replace function batchwarden.lease_convert(p_holder bigint, p_mode integer, p_timeout double precision)
returns integer
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    v_hold batchwarden.lock_holder;
begin
    select * into v_hold from batchwarden.lock_holder where holder = p_holder;
    if not found then
        return 4;
    end if;
    return batchwarden.lock_take(v_hold.key, p_mode, p_timeout,
        case when v_hold.backend_pid = pg_backend_pid() then v_hold.mode end, p_own => p_holder, p_poll => false);
end $$;

-- The second step: updates the lease, wakes the waiters that its old mode blocked, and returns a new fencing token.
create or replace function batchwarden.lease_converted(p_holder bigint, p_mode integer) returns bigint
language sql
begin atomic
    select pg_notify('batchwarden_lock', key::text) from batchwarden.lock_holder where holder = p_holder;
    update batchwarden.lock_holder
    set mode = p_mode, backend_pid = pg_backend_pid(), attached_at = clock_timestamp()
    where holder = p_holder
    returning nextval('batchwarden.lock_fence');
end;
