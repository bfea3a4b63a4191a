-- Six lock modes on advisory locks.
--
-- A lock's key is 60 bits of its name's hash. The low four bits number its parts:
--
--   +0  main     exclusive for X; shared for SS, SX, S and SSX
--   +1  readers  shared for S and SSX
--   +2  writers  shared for SX and SSX
--   +3  mutex    held briefly, while readers and writers are checked and acquired
--   +4  null     shared for NL
--   +5  runner   marks the hold of `run --sql` in the job's own session
--   +8 + mode    shared by the waiters for that mode
--
-- Modes have Oracle's numbers, NL = 1 to X = 6. So do result codes: 0 success, 1 timeout, 2 deadlock, 3 invalid
-- parameter, 4 already held or not held.
--
-- These functions use the caller's search path, because a SET clause would add much to a lock's latency. So every
-- function and table name is schema-qualified.

create or replace function batchwarden.lock_key(p_name text) returns bigint
language sql stable parallel safe
return ('x' || left(encode(sha256(convert_to(p_name, 'UTF8')), 'hex'), 15) || '0')::bit(64)::bigint;

-- The keys of numbered locks have a prefix, to avoid the small keys that applications use.
create or replace function batchwarden.lock_id_key(p_id bigint) returns bigint
language sql immutable parallel safe
return x'0ba7c4d000000000'::bigint + p_id * 16;

create or replace function batchwarden.lock_conflicts(p_held integer, p_wanted integer) returns boolean
language sql immutable parallel safe
return substr((array['......', '.....x', '...xxx', '..x.xx', '..xxxx', '.xxxxx'])[p_held], p_wanted, 1) = 'x';

create or replace function batchwarden.lock_refuse_standby() returns void
language plpgsql as $$
begin
    if pg_catalog.pg_is_in_recovery() then
        raise read_only_sql_transaction using
            message = 'this server is a standby, where a lock would exclude nobody on the primary',
            hint = 'connect to the primary';
    end if;
end $$;

-- The next three functions are one expression each, so a cancellation cannot interrupt them. The two lock_keep
-- functions are called only while the session holds the parts, so they cannot fail.
create or replace function batchwarden.lock_keep(p_key bigint, p_mode integer) returns boolean
language sql
return case p_mode
    when 6 then pg_try_advisory_lock(p_key)
    when 1 then pg_try_advisory_lock_shared(p_key + 4)
    else pg_try_advisory_lock_shared(p_key)
        and case when p_mode in (4, 5) then pg_try_advisory_lock_shared(p_key + 1) else true end
        and case when p_mode in (3, 5) then pg_try_advisory_lock_shared(p_key + 2) else true end
end;

create or replace function batchwarden.lock_keep_until_commit(p_key bigint, p_mode integer) returns boolean
language sql
return case p_mode
    when 6 then pg_try_advisory_xact_lock(p_key)
    when 1 then pg_try_advisory_xact_lock_shared(p_key + 4)
    else pg_try_advisory_xact_lock_shared(p_key)
        and case when p_mode in (4, 5) then pg_try_advisory_xact_lock_shared(p_key + 1) else true end
        and case when p_mode in (3, 5) then pg_try_advisory_xact_lock_shared(p_key + 2) else true end
end;

create or replace function batchwarden.lock_drop(p_key bigint, p_mode integer) returns boolean
language sql
return case p_mode
    when 6 then pg_advisory_unlock(p_key)
    when 1 then pg_advisory_unlock_shared(p_key + 4)
    else pg_advisory_unlock_shared(p_key)
        and case when p_mode in (4, 5) then pg_advisory_unlock_shared(p_key + 1) else true end
        and case when p_mode in (3, 5) then pg_advisory_unlock_shared(p_key + 2) else true end
end;

create or replace view batchwarden.lock_part as
select pid, full_key & -16 as key, (full_key & 15)::integer as part, mode = 'ExclusiveLock' as exclusive,
       granted, waitstart
from pg_locks, lateral (select classid::bigint << 32 | objid::bigint) as k (full_key)
where locktype = 'advisory' and objsubid = 1
  and database = (select oid from pg_database where datname = current_database());
grant select on batchwarden.lock_part to public;

-- Each session's held and requested modes, derived from its parts.
create or replace view batchwarden.lock_session as
select pid, key,
       case
           when bool_or(granted and part = 0 and exclusive) then 6
           when bool_or(granted and part = 0) then 2
               + 2 * bool_or(granted and part = 1 and not exclusive)::integer
               + bool_or(granted and part = 2 and not exclusive)::integer
           when bool_or(part = 4 and not exclusive) then 1
       end as held,
       max(part - 8) filter (where part between 9 and 14 and not exclusive) as wanted,
       min(waitstart) as waiting_since,
       bool_or(part = 5) as runner
from batchwarden.lock_part
group by pid, key;
grant select on batchwarden.lock_session to public;

-- Whether no other session holds p_part in shared mode. Exclusive holds of the readers and writers parts are ignored:
-- they belong to woken waiters that are about to acquire the mutex.
create or replace function batchwarden.lock_part_is_free(p_part bigint) returns boolean
language plpgsql as $$
begin
    if (case when pg_catalog.pg_try_advisory_lock(p_part) then pg_catalog.pg_advisory_unlock(p_part) end) then
        return true;
    end if;
    return not exists (
        select from batchwarden.lock_part
        where key + part = p_part and granted and not exclusive and pid <> pg_catalog.pg_backend_pid());
end $$;

-- Whether the session that had p_pid at p_since still exists, and neither its pid has been reused nor a pooler has
-- reclaimed it. Null if all else matches but the caller may not see its start time.
create or replace function batchwarden.lock_backend_lives(
    p_pid integer, p_role oid, p_since timestamptz, p_name text default null)
returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    v_backend_start timestamptz;
begin
    -- Otherwise a transaction keeps the session list from its first access.
    perform pg_stat_clear_snapshot();
    select a.backend_start into v_backend_start
    from pg_stat_get_activity(p_pid) as a join pg_database as d on d.oid = a.datid
    where a.pid = p_pid and a.usesysid = p_role and d.datname = current_database()
      -- The job may have changed application_name, so a session that is not idle is assumed to match.
      and (p_name is null or a.application_name = p_name or a.state <> 'idle' and a.pid <> pg_backend_pid());
    return found and pg_postmaster_start_time() <= p_since and v_backend_start <= p_since;
end $$;

-- Whether a lease other than p_own, or another session's `run --sql`, conflicts with p_mode.
--
-- Above READ COMMITTED the snapshot may predate the wait, and show a lease that has since been released or renewed. A
-- renewed lease is valid for its full duration from p_noticed, when it was first seen without its parts. A row that was
-- locked but not changed would appear released, so nothing may do that to a live lease.
create or replace function batchwarden.lock_is_leased(p_key bigint, p_mode integer, p_own bigint, p_noticed timestamptz)
returns boolean
language plpgsql as $$
declare
    v_now timestamptz := pg_catalog.clock_timestamp();
    v_lease record;
    v_next_xid bigint;
    v_updater_xid xid8;
begin
    for v_lease in
        select ctid, xmax::text::bigint as xmax, lease, expires_at, backend_pid, backend_role, attached_at, backend_name
        from batchwarden.lock_holder
        where key = p_key and holder <> p_own and (lease is not null or backend_pid <> pg_catalog.pg_backend_pid())
          and batchwarden.lock_conflicts(mode, p_mode)
    loop
        if v_lease.xmax <> 0 and pg_catalog.current_setting('transaction_isolation') in ('repeatable read', 'serializable') then
            v_next_xid := pg_catalog.pg_snapshot_xmax(pg_catalog.pg_current_snapshot())::text;
            v_updater_xid := (v_next_xid + ((v_lease.xmax - v_next_xid) << 32 >> 32))::text;
            if not pg_catalog.pg_visible_in_snapshot(v_updater_xid, pg_catalog.pg_current_snapshot())
                and pg_catalog.pg_xact_status(v_updater_xid) = 'committed'
            then
                -- currtid2 ignores the snapshot, and finds no newer version of a deleted row.
                continue when pg_catalog.currtid2('batchwarden.lock_holder', v_lease.ctid) = v_lease.ctid;
                v_lease.expires_at := coalesce(p_noticed, v_now) + v_lease.lease;
            end if;
        end if;
        if v_lease.lease is null then
            if batchwarden.lock_backend_lives(
                v_lease.backend_pid, v_lease.backend_role, v_lease.attached_at, v_lease.backend_name) is not false
            then
                return true;
            end if;
        elsif v_lease.expires_at > v_now then
            return true;
        end if;
    end loop;
    return false;
end $$;

-- Acquires p_mode for the session, replacing p_held if that is set, or for the cursor p_owner. A p_timeout of 1e9
-- seconds is effectively infinite. p_own is the caller's own lease, or 0.
--
-- Each attempt takes transaction-level locks in a subtransaction that is always rolled back, and retains only a
-- complete set, so a timeout that races with the grant leaves no part held. After a conflict it waits in the server's
-- queue for the one missing part, which provides ordering and deadlock detection.
--
-- A detached hold has no part to wait for. With p_poll it is polled; otherwise this returns -1 and the caller listens.
create or replace function batchwarden.lock_take(
    p_key bigint, p_mode integer, p_timeout double precision, p_held integer default null,
    p_owner refcursor default null, p_own bigint default 0, p_poll boolean default true)
returns integer
language plpgsql as $$
declare
    -- A downgrade from X can be blocked only briefly, by a waiter's attempt.
    v_deadline timestamptz := pg_catalog.clock_timestamp()
        + (p_timeout + case p_held when 6 then 10 else 0 end) * interval '1 second';
    v_remaining_seconds double precision;
    v_missing_part bigint;
    v_is_exclusive boolean;
    v_detached_at timestamptz;
    v_is_leased boolean := false;
    v_is_acquired boolean := false;
    v_ignored text;
begin
    loop
        begin
            if v_is_leased or v_missing_part is not null then
                v_remaining_seconds := pg_catalog.date_part('epoch', v_deadline - pg_catalog.clock_timestamp());
                v_ignored := pg_catalog.pg_advisory_xact_lock_shared(p_key + 8 + p_mode);
            end if;
            if v_is_leased then
                v_ignored := pg_catalog.pg_sleep(least(v_remaining_seconds, 0.02));
            elsif v_missing_part is not null then
                v_ignored := pg_catalog.set_config('lock_timeout',
                    case when v_remaining_seconds > 2e6 then 0 else greatest(1, v_remaining_seconds * 1000 + 0.5) end::integer::text, true);
                v_ignored := case when v_is_exclusive then pg_catalog.pg_advisory_xact_lock(v_missing_part)
                               else pg_catalog.pg_advisory_xact_lock_shared(v_missing_part) end;
                -- X has only this part. Skipping the remaining checks reduces handoff latency.
                if p_mode = 6 and p_owner is null and p_held is null then
                    perform from batchwarden.lock_holder where key = p_key limit 1;
                    v_is_acquired := not found and not batchwarden.lock_has_fixed_snapshot()
                        and pg_catalog.pg_try_advisory_lock(p_key);
                    if v_is_acquired then
                        raise sqlstate 'BWL00';
                    end if;
                end if;
            end if;

            v_is_leased := false;
            v_missing_part := null;
            v_is_exclusive := p_mode = 6;
            if not batchwarden.lock_keep_until_commit(p_key, case when p_mode in (1, 6) then p_mode else 2 end) then
                v_missing_part := p_key;
            elsif p_mode between 3 and 5 then
                v_ignored := pg_catalog.set_config('lock_timeout', '0', true);
                v_ignored := pg_catalog.pg_advisory_xact_lock(p_key + 3);
                v_is_exclusive := true;
                if p_mode <> 4 and not batchwarden.lock_part_is_free(p_key + 1) then
                    v_missing_part := p_key + 1;
                elsif p_mode <> 3 and not batchwarden.lock_part_is_free(p_key + 2) then
                    v_missing_part := p_key + 2;
                end if;
            end if;
            -- Leases are checked last, so that the wait for a holder with a session uses the server's queue.
            if v_missing_part is null then
                perform from batchwarden.lock_holder where key = p_key limit 1;
                if found and batchwarden.lock_is_leased(p_key, p_mode, p_own, v_detached_at) then
                    v_is_leased := true;
                elsif batchwarden.lock_has_fixed_snapshot() and batchwarden.lock_has_invisible_hold(p_key, p_mode, p_own) then
                    -- The row's expiry is invisible too, so the wait for a dead holder would never end.
                    if v_detached_at < pg_catalog.clock_timestamp() - interval '60 seconds' then
                        raise serialization_failure using
                            message = 'the lock was granted after this transaction took its snapshot, and its holder has no session',
                            hint = 'Retry the transaction.';
                    end if;
                    v_is_leased := true;
                elsif p_mode between 3 and 5 then
                    v_is_exclusive := false;
                    v_missing_part := case
                        when p_mode <> 3 and not pg_catalog.pg_try_advisory_xact_lock_shared(p_key + 1) then p_key + 1
                        when p_mode <> 4 and not pg_catalog.pg_try_advisory_xact_lock_shared(p_key + 2) then p_key + 2
                    end;
                end if;
            end if;

            if v_missing_part is null and not v_is_leased then
                v_is_acquired := case
                    when p_owner is not null then batchwarden.lock_cursor_step(p_owner, p_mode)
                    when p_held is null then batchwarden.lock_keep(p_key, p_mode)
                    when batchwarden.lock_keep(p_key, p_mode) then batchwarden.lock_drop(p_key, p_held)
                end;
            end if;
            raise sqlstate 'BWL00';
        exception
            when sqlstate 'BWL00' then
                null;
            when lock_not_available or deadlock_detected then
                if not v_is_acquired then
                    return case when sqlstate = '40P01' and p_timeout > 0 then 2 else 1 end;
                end if;
            when query_canceled then
                if v_is_acquired and p_owner is null and p_held is null then
                    v_is_acquired := batchwarden.lock_drop(p_key, p_mode);
                end if;
                raise;
        end;

        if v_is_acquired then
            return 0;
        elsif v_is_leased and not p_poll then
            return -1;
        -- Even with a p_timeout of 0 a conversion queues once: only there does it bypass the waiters that it blocks.
        elsif pg_catalog.clock_timestamp() >= v_deadline and (p_held is null or v_remaining_seconds is not null) then
            return 1;
        end if;
        v_detached_at := case when v_is_leased then coalesce(v_detached_at, pg_catalog.clock_timestamp()) end;
    end loop;
end $$;
