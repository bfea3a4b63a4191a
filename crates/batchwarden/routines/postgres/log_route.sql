-- The transport of logging calls. Each call is encoded as JSON, and log_route selects one of:
--
--   runner    as an INFO message, which the runner records on another connection
--   direct    by log_write, where the call is a whole transaction
--   loopback  by log_write, on a dblink connection back to this database
--
-- All run with the caller's privileges.

-- Whether the current statement is a whole transaction. Null if that is unknown until the commit: an unnamed prepared
-- statement looks the same directly after BEGIN as in autocommit mode.
create or replace function batchwarden.log_is_alone() returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    v_bound_at timestamptz;
    v_parsed_at timestamptz;
begin
    if now() = statement_timestamp() then
        return regexp_replace(current_query(), $re$'[^']*'|"[^"]*"|--[^\n]*$re$, '', 'g')
            ~* $re$^(\s*set\s[^;]*;)*[^;]*[;\s]*\Z$re$;
    end if;
    select creation_time into v_bound_at from pg_cursors where name = '';
    select max(prepare_time) into v_parsed_at from pg_prepared_statements where statement = current_query();
    if now() in (v_bound_at, v_parsed_at) then
        return true;
    elsif v_parsed_at is null and v_bound_at < now() + interval '1 second' and (
        pg_current_xact_id_if_assigned() is null
        or current_setting('batchwarden.logged_at', true) = statement_timestamp()::text)
    then
        return null;
    end if;
    return false;
end $$;

-- Returns the id of the run for which the runner owns this session, if any.
create or replace function batchwarden.log_runner_run() returns bigint
language sql stable
return (select nullif(current_setting('batchwarden.run_id', true), '')::bigint from batchwarden.lock_holder
        where holder = nullif(current_setting('batchwarden.fence', true), '')::bigint
          and backend_pid = pg_backend_pid());

-- The schema of dblink, if this role has a loopback.
create or replace function batchwarden.log_dblink() returns text
language sql stable
return (select extnamespace::regnamespace::text from pg_extension
        where extname = 'dblink' and exists (
            select from pg_user_mappings
            where srvname = 'batchwarden_loopback' and usename in (current_user, 'public')
              and has_server_privilege(srvid, 'usage')));

create or replace function batchwarden.log_refuse(p_what text) returns void
language plpgsql as $$
begin
    raise active_sql_transaction using
        message = p_what || ' part of a larger transaction, whose rollback would erase the log',
        hint = 'Run the job with `batchwarden run --sql`, make the call by itself under autocommit, '
            || 'or have an administrator run the output of `batchwarden loopback ROLE`.';
end $$;

-- Converts the locks of start_run to transaction-level locks, so that a rollback of the run's row releases them.
-- p_is_marked is whether the job's lock includes the runner part.
create or replace function batchwarden.log_defer_hold(p_key bigint, p_holder bigint, p_is_marked boolean) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    perform batchwarden.holder_end(p_holder), case when p_is_marked then pg_advisory_unlock(p_key + 5) end,
            case when batchwarden.lock_keep_until_commit(p_key, 6) then batchwarden.lock_drop(p_key, 6) end,
            set_config('batchwarden.lock_tally', '', false),
            set_config('batchwarden.deferred_holds', (batchwarden.log_list_deferred_holds() || jsonb_build_object(
                p_holder, jsonb_build_object('key', p_key, 'is_marked', p_is_marked)))::text, true);
    perform batchwarden.log_confirm_at_commit();
end $$;

create or replace function batchwarden.log_list_deferred_holds() returns jsonb
language sql
return coalesce(nullif(current_setting('batchwarden.deferred_holds', true), ''), '{}')::jsonb;

-- Reverts log_defer_hold, if it was called for p_holder. It never blocks, because the transaction holds the locks.
create or replace function batchwarden.log_restore_hold(p_holder bigint) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    v_hold jsonb := batchwarden.log_list_deferred_holds() -> p_holder::text;
    v_key bigint := v_hold ->> 'key';
begin
    if v_hold is not null then
        perform pg_advisory_lock(@MARKER_LOCK_CLASS@, (p_holder & 2147483647)::integer), batchwarden.lock_keep(v_key, 6),
                case when (v_hold ->> 'is_marked')::boolean then pg_advisory_lock(v_key + 5) end,
                set_config('batchwarden.lock_tally', '', false),
                set_config('batchwarden.deferred_holds', (batchwarden.log_list_deferred_holds() - p_holder::text)::text, true);
    end if;
end $$;

-- Runs at commit, and fails it if any statement, even COMMIT, followed the logging call. So a program in which a
-- rollback could erase the log always fails, not only when it rolls back.
create or replace function batchwarden.log_confirm_alone() returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    if current_setting('batchwarden.logged_at', true) is distinct from statement_timestamp()::text then
        perform batchwarden.log_refuse('a logging call was');
    end if;
    perform batchwarden.log_restore_hold(holder::bigint) from jsonb_object_keys(batchwarden.log_list_deferred_holds()) as holder;
end $$;

-- Defers log_confirm_alone to the commit, which is when the query of a holdable cursor runs.
create or replace function batchwarden.log_confirm_at_commit() returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    if current_setting('batchwarden.logged_at', true) is distinct from statement_timestamp()::text then
        perform set_config('batchwarden.logged_at', statement_timestamp()::text, true);
        if exists (select from pg_cursors where name = 'batchwarden_log') then
            execute 'close batchwarden_log';
        end if;
        execute 'declare batchwarden_log cursor with hold for select batchwarden.log_confirm_alone()';
    end if;
end $$;

-- p_stack is the public function's call stack: one line, if the client called it.
create or replace function batchwarden.log_route(p_stack text) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    v_is_standalone boolean := case when strpos(p_stack, e'\n') = 0 then batchwarden.log_is_alone() else false end;
begin
    if v_is_standalone is not true then
        if batchwarden.log_dblink() is not null then
            return 'loopback';
        elsif not v_is_standalone then
            perform batchwarden.log_refuse('this call is');
        end if;
    end if;
    -- A prepared statement may also be the first of a batch.
    if now() <> statement_timestamp() then
        perform batchwarden.log_confirm_at_commit();
    end if;
    return 'direct';
end $$;

-- The route of a call about an existing run.
create or replace function batchwarden.log_choose_route(p_run_id bigint, p_stack text) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    if p_run_id = batchwarden.log_runner_run() or batchwarden.nested_get_stop_request(p_run_id) is not null then
        return 'runner';
    end if;
    return batchwarden.log_route(p_stack);
end $$;

create or replace function batchwarden.log_send(p_route text, p_call jsonb) returns jsonb
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    -- The server cannot detect a deadlock between the loopback and its caller, so the wait needs a timeout.
    v_setup_statement constant text := $sql$select %s.dblink_exec('batchwarden',
        'set lock_timeout = ''5s''; set default_transaction_isolation = ''read committed''; set statement_timeout = 0'
        || case when current_setting('transaction_timeout', true) is null then '' else '; set transaction_timeout = 0' end)$sql$;
    v_dblink_schema text;
    v_is_open boolean;
    v_response jsonb;
begin
    if getdatabaseencoding() <> 'UTF8' then
        p_call := batchwarden.escape_unconvertible(p_call::text);
    end if;
    if p_route = 'runner' then
        -- Unlike a NOTICE, this reaches the client whatever client_min_messages is.
        raise info using errcode = '@LOGGING_CALL_SQLSTATE@', message = p_call::text;
        return null;
    end if;
    p_call := p_call || jsonb_build_object('pid', pg_backend_pid());
    if p_route = 'direct' then
        return batchwarden.log_write(p_call);
    end if;

    v_dblink_schema := batchwarden.log_dblink();
    execute format($sql$select 'batchwarden' = any (%s.dblink_get_connections())$sql$, v_dblink_schema) into v_is_open;
    if v_is_open then
        begin
            execute format(v_setup_statement, v_dblink_schema);
        exception when others then
            execute format($sql$select %s.dblink_disconnect('batchwarden')$sql$, v_dblink_schema);
            v_is_open := false;
        end;
    end if;
    if v_is_open is not true then
        execute format($sql$select %s.dblink_connect('batchwarden', 'batchwarden_loopback')$sql$, v_dblink_schema);
        execute format(v_setup_statement, v_dblink_schema);
    end if;
    execute format($sql$select response from %s.dblink('batchwarden', $1) as reply (response jsonb)$sql$, v_dblink_schema)
        into v_response using format('select batchwarden.log_write(%L)', p_call);
    if p_call ->> 'call' not in ('start', 'beat') then
        execute format($sql$select %s.dblink_disconnect('batchwarden')$sql$, v_dblink_schema);
    end if;
    return v_response;
end $$;

-- Releases the locks of start_run. The job's lock becomes transaction-level, so it is held until the work commits.
create or replace function batchwarden.log_let_go(p_job_name text, p_holder bigint) returns void
language plpgsql as $$
declare
    v_key bigint := batchwarden.lock_key(p_job_name);
begin
    perform batchwarden.log_restore_hold(p_holder);
    perform batchwarden.holder_end(p_holder), batchwarden.lock_ledger_rebuild();
    if batchwarden.lock_held(v_key) = 7 then
        perform pg_catalog.pg_advisory_unlock(v_key + 5);
    end if;
    perform case when batchwarden.lock_keep_until_commit(v_key, 6) then batchwarden.lock_drop(v_key, 6) end;
    perform pg_catalog.set_config('batchwarden.lock_tally', '', false);
end $$;
