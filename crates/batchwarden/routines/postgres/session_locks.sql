-- Locks that a SQL session takes for itself: the core of try_lock and of dbms_lock.

create or replace function batchwarden.lock_request_in_full(
    p_key bigint, p_mode integer, p_timeout double precision, p_until_commit boolean)
returns integer
language plpgsql strict as $$
declare
    v_held_mode integer := batchwarden.lock_held(p_key);
    v_session_setting text := batchwarden.lock_get_session_setting(p_key);
    v_transaction_setting text := batchwarden.lock_get_transaction_setting(p_key);
    v_cursor refcursor;
    v_result integer;
    v_ledger text;
    v_ignored text;
begin
    if v_held_mode is not null then
        -- pg_advisory_unlock_all() bypasses the ledger, and callers treat the result 4 as success.
        v_ignored := batchwarden.lock_ledger_rebuild();
        v_held_mode := batchwarden.lock_held(p_key);
        if v_held_mode = 7 then
            -- The job gets a substitute key for the runner's lock, which only this session can be using.
            return batchwarden.lock_request_in_full(p_key # 16, p_mode, p_timeout, p_until_commit);
        elsif v_held_mode is not null then
            return 4;
        end if;
    end if;
    if batchwarden.lock_predates_transaction(p_key) then
        -- The hold of the earlier transaction has been released since.
        v_ignored := pg_catalog.set_config(v_transaction_setting,
            pg_catalog.replace(pg_catalog.current_setting(v_transaction_setting), ' ' || pg_catalog.to_hex(p_key) || '=+', ' '), true);
    end if;

    if p_until_commit then
        v_cursor := batchwarden.lock_cursor_open(p_key, 1);
        v_result := batchwarden.lock_take(p_key, p_mode, p_timeout, p_owner => v_cursor);
        if v_result <> 0 then
            close v_cursor;
            return v_result;
        end if;
        v_cursor := batchwarden.lock_cursor_open(p_key, 2);
        v_ignored := pg_catalog.set_config(v_transaction_setting,
            batchwarden.lock_entry(p_key, -p_mode) || pg_catalog.current_setting(v_transaction_setting), true);
        return 0;
    end if;

    -- The ledger is updated first, so that no work remains after a wait. An error reverts it.
    v_ledger := coalesce(pg_catalog.current_setting(v_session_setting, true), '');
    v_ignored := pg_catalog.set_config(v_session_setting, v_ledger || batchwarden.lock_entry(p_key, p_mode), false);
    v_result := batchwarden.lock_take(p_key, p_mode, p_timeout);
    if v_result <> 0 then
        v_ignored := pg_catalog.set_config(v_session_setting, v_ledger, false);
    end if;
    return v_result;
end $$;

-- Whether no other session holds the mutex, or a part that conflicts with p_mode.
create or replace function batchwarden.lock_is_uncontended(p_key bigint, p_mode integer) returns boolean
language sql
return p_mode not between 3 and 5 or coalesce(
    case when pg_try_advisory_lock(p_key + 3) then pg_advisory_unlock(p_key + 3) end
    and (p_mode = 4 or case when pg_try_advisory_lock(p_key + 1) then pg_advisory_unlock(p_key + 1) end)
    and (p_mode = 3 or case when pg_try_advisory_lock(p_key + 2) then pg_advisory_unlock(p_key + 2) end), false);

-- Requests a lock that ends at commit. The server visits every open cursor at the end of each subtransaction, so a
-- transaction with many such locks acquires a free one without a subtransaction.
--
-- That path cannot advance the counter cursor, which an earlier request in this transaction has checked. So it may
-- return 0, not 4, for a session lock whose request has since been rolled back to a savepoint.
create or replace function batchwarden.lock_request_until_commit(
    p_key bigint, p_mode integer, p_timeout double precision)
returns integer
language plpgsql strict as $$
declare
    v_setting text := batchwarden.lock_get_transaction_setting(p_key);
    v_entries text := pg_catalog.current_setting(v_setting, true);
    v_cursor refcursor;
    v_is_acquired boolean;
    v_ignored text;
begin
    if pg_catalog.strpos(v_entries, '|') > 48
        and pg_catalog.strpos(pg_catalog.concat(
            v_entries, pg_catalog.current_setting(batchwarden.lock_get_session_setting(p_key), true)), pg_catalog.to_hex(p_key)) = 0
        and batchwarden.lock_is_uncontended(p_key, p_mode)
    then
        v_cursor := batchwarden.lock_cursor_open(p_key, 1);
        v_ignored := pg_catalog.set_config('batchwarden.lock_step', p_mode::text, true);
        fetch v_cursor into v_is_acquired;
        if not v_is_acquired and p_mode = 6 and p_timeout = 0 then
            close v_cursor;
            return 1;
        end if;
        -- Checked again after acquisition: of two conflicting requests, at least one sees the other.
        if v_is_acquired and batchwarden.lock_is_uncontended(p_key, p_mode) then
            perform from batchwarden.lock_holder where key = p_key limit 1;
            if not (found or batchwarden.lock_has_fixed_snapshot() and batchwarden.lock_has_invisible_hold(p_key, p_mode, 0)) then
                v_cursor := batchwarden.lock_cursor_open(p_key, 2);
                v_ignored := pg_catalog.set_config(v_setting, batchwarden.lock_entry(p_key, -p_mode) || v_entries, true);
                return 0;
            end if;
        end if;
        v_is_acquired := batchwarden.lock_cursor_step(v_cursor, 0);
    end if;
    return batchwarden.lock_request_in_full(p_key, p_mode, p_timeout, true);
end $$;

create or replace function batchwarden.lock_release_in_full(p_key bigint) returns integer
language plpgsql strict as $$
declare
    v_held_mode integer := batchwarden.lock_held(p_key);
    v_setting text := case when v_held_mode < 0 then batchwarden.lock_get_transaction_setting(p_key)
                           else batchwarden.lock_get_session_setting(p_key) end;
    v_ignored text;
begin
    if v_held_mode is null then
        return 4;
    elsif v_held_mode = 7 then
        return batchwarden.lock_release_in_full(p_key # 16);
    end if;
    v_ignored := pg_catalog.set_config(v_setting,
        pg_catalog.replace(pg_catalog.current_setting(v_setting), batchwarden.lock_entry(p_key, v_held_mode), ''), v_held_mode < 0);
    if v_held_mode > 0 then
        return case when batchwarden.lock_drop(p_key, v_held_mode) then 0 else 4 end;
    end if;
    perform batchwarden.lock_cursor_step(cursor, 0) from batchwarden.lock_cursor where key = p_key::text;
    return 0;
end $$;

-- The next two functions are the entry points. Their fast path handles a free session lock in mode X with a minimum of
-- statements, since each costs about as much as the lock.
create or replace function batchwarden.lock_request(
    p_key bigint, p_mode integer, p_timeout double precision, p_until_commit boolean)
returns integer
language plpgsql strict as $$
declare
    v_counter_cursor refcursor := 'batchwarden ledger tally';
    v_setting text;
    v_step text;
    v_next_step text;
    v_is_acquired boolean;
begin
    if p_until_commit then
        return batchwarden.lock_request_until_commit(p_key, p_mode, p_timeout);
    end if;
    v_setting := batchwarden.lock_get_session_setting(p_key);
    begin
        fetch v_counter_cursor into v_step, v_next_step;
        v_is_acquired := case when v_step = pg_catalog.current_setting('batchwarden.lock_tally', true) then
            case when pg_catalog.set_config('batchwarden.lock_tally', v_next_step, false) is not null and p_mode = 6
                  and pg_catalog.strpos(coalesce(pg_catalog.current_setting(v_setting, true), '') || coalesce(
                      nullif(pg_catalog.current_setting(v_setting || 't', true), ''),
                      pg_catalog.set_config(v_setting || 't', '|' || coalesce(pg_catalog.current_setting(v_setting, true), ''), true)),
                      pg_catalog.to_hex(p_key)) = 0
                 then pg_catalog.pg_try_advisory_lock(p_key) end end;
        if v_is_acquired then
            perform from batchwarden.lock_holder where key = p_key;
            if not (found or batchwarden.lock_has_fixed_snapshot() and batchwarden.lock_has_invisible_hold(p_key, 6, 0)) then
                return case when pg_catalog.set_config(v_setting,
                    coalesce(pg_catalog.current_setting(v_setting, true), '') || batchwarden.lock_entry(p_key, 6), false)
                    is not null then 0 end;
            end if;
            v_is_acquired := not pg_catalog.pg_advisory_unlock(p_key);
        end if;
    exception
        when invalid_cursor_name or object_not_in_prerequisite_state then
            null;
        when query_canceled or others then
            v_is_acquired := case when v_is_acquired then pg_catalog.pg_advisory_unlock(p_key) end;
            raise;
    end;
    return batchwarden.lock_request_in_full(p_key, p_mode, p_timeout, false);
end $$;

-- This skips the counter cursor. If the release is rolled back, the ledger has a stale entry, which a request detects,
-- and for which a second release gets a warning from the server.
create or replace function batchwarden.lock_release(p_key bigint) returns integer
language plpgsql strict as $$
declare
    v_setting text := batchwarden.lock_get_session_setting(p_key);
begin
    if (case when pg_catalog.current_setting(v_setting, true) <> pg_catalog.set_config(v_setting,
                  pg_catalog.replace(pg_catalog.current_setting(v_setting, true), batchwarden.lock_entry(p_key, 6), ''), false)
             then pg_catalog.pg_advisory_unlock(p_key) end)
    then
        return 0;
    end if;
    return batchwarden.lock_release_in_full(p_key);
end $$;

-- A lock that ends at commit has a spare cursor, opened with the first. A stronger mode is added to the first cursor,
-- and any other moves to the spare, so both survive a rollback to a savepoint set after the request.
create or replace function batchwarden.lock_convert(p_key bigint, p_mode integer, p_timeout double precision)
returns integer
language plpgsql strict as $$
declare
    v_ignored text := batchwarden.lock_ledger_rebuild();
    v_held_mode integer := batchwarden.lock_held(p_key);
    v_cursors refcursor[];
    v_last_cursor_number integer;
    v_result integer;
begin
    if v_held_mode is null then
        return 4;
    elsif v_held_mode = 7 then
        return batchwarden.lock_convert(p_key # 16, p_mode, p_timeout);
    elsif v_held_mode in (p_mode, -p_mode) then
        return 0;
    elsif v_held_mode > 0 then
        v_result := batchwarden.lock_take(p_key, p_mode, p_timeout, v_held_mode);
    else
        v_held_mode := -v_held_mode;
        select pg_catalog.array_agg(cursor order by number), pg_catalog.max(number) into v_cursors, v_last_cursor_number
        from batchwarden.lock_cursor where key = p_key::text;
        if p_mode > v_held_mode and (v_held_mode, p_mode) <> (3, 4) then
            v_result := batchwarden.lock_take(p_key, p_mode, p_timeout, v_held_mode, v_cursors[1]);
        else
            v_result := batchwarden.lock_take(p_key, p_mode, p_timeout, v_held_mode,
                coalesce(v_cursors[2], batchwarden.lock_cursor_open(p_key, v_last_cursor_number + 1)));
            if v_result = 0 then
                perform batchwarden.lock_cursor_step(v_cursors[1], 0), batchwarden.lock_cursor_open(p_key, v_last_cursor_number + 2);
            end if;
        end if;
    end if;
    v_ignored := batchwarden.lock_ledger_rebuild();
    return v_result;
end $$;
