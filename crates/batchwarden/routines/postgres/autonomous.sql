-- Autonomous transactions: SQL that runs in a second session, which the loopback opens for one call.
--
-- That session holds the shared advisory lock (@AUTONOMOUS_LOCK_CLASS@, the caller's pid), so pg_locks shows which
-- session waits for it. It is never reused: it is logged in as current_user, which a later caller may not be.

-- Runs in the second session, before the caller's SQL. Returns its pid.
create or replace function batchwarden.autonomous_configure_session(p_caller_pid integer, p_settings jsonb) returns integer
language plpgsql as $$
begin
    perform pg_catalog.pg_advisory_lock_shared(@AUTONOMOUS_LOCK_CLASS@, p_caller_pid);
    begin
        perform pg_catalog.set_config('client_connection_check_interval', '100', false);
    exception when invalid_parameter_value then
        null; -- Not every operating system supports it.
    end;
    perform pg_catalog.set_config(key, value, false) from pg_catalog.jsonb_each_text(p_settings) where value is not null;
    return pg_catalog.pg_backend_pid();
end $$;

-- Whether p_pid waits for this session, directly or through other sessions. The server cannot detect that deadlock,
-- because this session does not wait for a lock.
create or replace function batchwarden.autonomous_is_deadlocked(p_pid integer) returns boolean
language sql set search_path = pg_catalog, pg_temp as $$
    with recursive autonomous_session (caller_pid, pid) as materialized (
        select objid::integer, pid from pg_locks
        where locktype = 'advisory' and (classid, objsubid, mode) = (@AUTONOMOUS_LOCK_CLASS@, 2, 'ShareLock')
    ), blocker (pid) as (
        select p_pid
        union
        select unnest(pg_blocking_pids(b.pid) || array(select pid from autonomous_session where caller_pid = b.pid))
        from blocker as b
    )
    select exists (select from blocker where pid = pg_backend_pid())
$$;

-- Runs p_sql on p_connection, whose backend is p_pid, and discards its rows. It polls, because a blocking dblink call
-- cannot detect a deadlock, and on older servers cannot be canceled.
create or replace function batchwarden.autonomous_run_query(
    p_dblink_schema text, p_connection text, p_pid integer, p_sql text)
returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    v_check_interval constant interval := current_setting('deadlock_timeout');
    v_next_check_at timestamptz := clock_timestamp() + v_check_interval;
    v_delay_seconds double precision := 0.001;
    v_is_sent boolean;
    v_is_busy boolean;
    v_context text;
begin
    execute format('select %s.dblink_send_query($1, $2) = 1', p_dblink_schema) into v_is_sent using p_connection, p_sql;
    if not v_is_sent then
        raise connection_failure using message = 'cannot send the SQL of execute_autonomous through the loopback';
    end if;
    -- dblink returns no rows both for an empty result and after the last one, so the semicolons bound the loop.
    for v_result_index in 0..length(p_sql) - length(replace(p_sql, ';', '')) + 1 loop
        loop
            execute format('select %s.dblink_is_busy($1) = 1', p_dblink_schema) into v_is_busy using p_connection;
            exit when not v_is_busy;
            if clock_timestamp() >= v_next_check_at then
                if batchwarden.autonomous_is_deadlocked(p_pid) then
                    raise deadlock_detected using
                        message = 'deadlock detected: the SQL of execute_autonomous waits for a lock that its caller holds';
                end if;
                v_next_check_at := clock_timestamp() + v_check_interval;
            end if;
            perform pg_sleep(v_delay_seconds);
            v_delay_seconds := least(v_delay_seconds * 1.1, 0.05);
        end loop;
        begin
            execute format('select from %s.dblink_get_result($1) as result (value text)', p_dblink_schema) using p_connection;
        exception when datatype_mismatch then
            -- dblink raises this for a result with several columns. Only an error of p_sql names the connection.
            get stacked diagnostics v_context = pg_exception_context;
            if strpos(v_context, p_connection) > 0 then
                raise;
            end if;
        end;
    end loop;
end $$;

-- Closes p_connection if it is open, and waits until its session has exited and released its locks.
create or replace function batchwarden.autonomous_disconnect(p_dblink_schema text, p_connection text) returns void
language plpgsql set search_path = pg_catalog, pg_temp set lock_timeout = 0 as $$
begin
    execute format('select case when %1$s.dblink_is_busy(name) = 1 then %1$s.dblink_cancel_query(name) end,
                           %1$s.dblink_disconnect(name)
                    from unnest(%1$s.dblink_get_connections()) as name where name = $1', p_dblink_schema) using p_connection;
    perform case when pg_advisory_lock(@AUTONOMOUS_LOCK_CLASS@, pg_backend_pid()) is not null
                 then pg_advisory_unlock(@AUTONOMOUS_LOCK_CLASS@, pg_backend_pid()) end;
end $$;

create or replace function batchwarden.autonomous_execute(p_sql text, p_search_path text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    v_max_depth constant integer := 8;
    v_connection constant text := 'batchwarden autonomous session';
    v_dblink_schema constant text := batchwarden.log_dblink();
    v_query_statement constant text := format('select value from %s.dblink($1, $2) as result (value integer)', v_dblink_schema);
    v_depth integer := coalesce(nullif(current_setting('batchwarden.autonomous_depth', true), '')::integer, 0) + 1;
    v_settings jsonb;
    v_lock_query text;
    v_pid integer;
    v_is_idle boolean;
begin
    if (p_sql ~ '[^;[:space:]]') is not true then
        raise invalid_parameter_value using message = format('sql must be a statement, got %L', p_sql);
    elsif v_dblink_schema is null then
        raise object_not_in_prerequisite_state using
            message = format('execute_autonomous needs the loopback, and the role %s has none', current_user),
            hint = format('Have an administrator run the output of `batchwarden loopback %s`.', current_user);
    elsif v_depth > v_max_depth then
        raise statement_too_complex using message = format('execute_autonomous can be nested at most %s deep', v_max_depth);
    end if;
    select jsonb_object_agg(name, current_setting(name, true)) || jsonb_build_object(
               'role', current_user, 'search_path', p_search_path, 'batchwarden.autonomous_depth', v_depth,
               'statement_timeout', 0, 'transaction_timeout', case when current_setting('transaction_timeout', true) <> '' then 0 end)
    into v_settings
    from unnest(array['TimeZone', 'DateStyle', 'IntervalStyle', 'standard_conforming_strings', 'lock_timeout',
                      'application_name', 'batchwarden.date']) as name;
    -- If this session is terminated, its locks are released before the second session exits. So that session takes a
    -- counterpart of each exclusive lock, which makes the next holder's call wait for the exit.
    select format('select pg_catalog.pg_advisory_lock((key >> 32)::integer, (key << 32 >> 32)::integer)
                   from pg_catalog.unnest(%L::bigint[]) as key', array_agg(key order by key))
    into v_lock_query
    from batchwarden.lock_part where pid = pg_backend_pid() and part = 0 and exclusive and granted having count(*) > 0;

    begin
        execute format('select %s.dblink_connect($1, $2)', v_dblink_schema) using v_connection, 'batchwarden_loopback';
        execute v_query_statement into v_pid
            using v_connection, format('select batchwarden.autonomous_configure_session(%s, %L)', pg_backend_pid(), v_settings);
        perform batchwarden.autonomous_run_query(v_dblink_schema, v_connection, v_pid, query)
        from unnest(array[v_lock_query, p_sql]) as query where query is not null;
        -- Only in a transaction's first statement are the two times equal.
        execute v_query_statement into v_is_idle
            using v_connection, 'select (pg_catalog.now() = pg_catalog.statement_timestamp())::integer';
        if not v_is_idle then
            raise invalid_transaction_state using
                message = 'the SQL of execute_autonomous left a transaction open, which was rolled back',
                hint = 'End it with COMMIT, or omit BEGIN.';
        end if;
    exception when query_canceled or assert_failure or others then
        perform batchwarden.autonomous_disconnect(v_dblink_schema, v_connection);
        raise;
    end;
    perform batchwarden.autonomous_disconnect(v_dblink_schema, v_connection);
end $$;

-- Runs `sql` in its own session and commits it, whatever happens to the caller's transaction.
create or replace function batchwarden.execute_autonomous(sql text) returns void
language sql
return batchwarden.autonomous_execute(sql, current_setting('search_path'));
