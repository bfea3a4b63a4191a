-- The logging calls about a run that has started. p_stack is the call stack of the public routine; see log_route.

-- The ids of the runs that this session has started and not finished, oldest first. A rollback reverts the list.
create or replace function batchwarden.log_list_open_runs() returns bigint[]
language sql
return coalesce(nullif(current_setting('batchwarden.open_run_ids', true), ''), '{}')::bigint[];

-- Returns p_run_id. The list is truncated, since a caller may never finish its runs.
create or replace function batchwarden.log_add_open_run(p_run_id bigint) returns bigint
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    v_run_ids bigint[] := batchwarden.log_list_open_runs();
begin
    perform set_config('batchwarden.open_run_ids', (v_run_ids[cardinality(v_run_ids) - 30:] || p_run_id)::text, false);
    return p_run_id;
end $$;

create or replace function batchwarden.log_remove_open_run(p_run_id bigint) returns text
language sql
return set_config('batchwarden.open_run_ids', array_remove(batchwarden.log_list_open_runs(), p_run_id)::text, false);

-- Returns the id of the innermost run that this session is executing, if any.
create or replace function batchwarden.log_get_current_run() returns bigint
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    v_run_ids bigint[] := batchwarden.log_list_open_runs();
    v_runner_run_id bigint := batchwarden.log_runner_run();
begin
    if v_runner_run_id is not null then
        return coalesce(v_run_ids[cardinality(v_run_ids)], v_runner_run_id);
    elsif current_setting('batchwarden.open_run_ids', true) is null or not has_table_privilege('batchwarden.run', 'select') then
        return null;
    end if;
    -- The table is correct after a rollback, and the list has the runs that are newer than this transaction's snapshot.
    return greatest(
        (select max(run_id) from batchwarden.run as r
         where status = 'RUNNING' and pid = pg_backend_pid() and error_code is null and batchwarden.is_alive(holder)
           and not exists (select from batchwarden.lock_holder where holder = r.holder)),
        (select max(id) from unnest(v_run_ids) as id where not exists (select from batchwarden.run where run_id = id)));
end $$;

create or replace function batchwarden.log_report_progress(
    p_stack text, p_run_id bigint, p_phase text, p_message text, p_rows_done bigint, p_rows_total bigint)
returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    if (case when p_run_id <> batchwarden.log_runner_run() then batchwarden.nested_get_stop_request(p_run_id) end) then
        raise operator_intervention using message = 'stopped on request';
    end if;
    perform batchwarden.log_send(
        batchwarden.log_choose_route(p_run_id, p_stack),
        jsonb_build_object('call', 'beat', 'run_id', p_run_id, 'phase', nullif(left(p_phase, @MAX_LABEL_BYTES@), ''),
                           'message', left(p_message, @MAX_MESSAGE_BYTES@), 'rows', p_rows_done, 'total', p_rows_total));
end $$;

create or replace function batchwarden.log_report_success(p_stack text, p_run_id bigint, p_rows_processed bigint)
returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    v_call jsonb := jsonb_build_object('call', 'success', 'run_id', p_run_id, 'rows', p_rows_processed);
    v_route text := batchwarden.log_choose_route(p_run_id, p_stack);
    v_run jsonb;
begin
    if v_route = 'runner' and p_run_id <> batchwarden.log_runner_run() then
        v_call := v_call || jsonb_build_object('is_uncommitted', batchwarden.nested_mark_success(p_run_id));
    elsif v_route = 'runner' then
        -- A rollback undoes this setting along with the work. The runner reads it when the SQL has ended.
        perform set_config('batchwarden.succeeded_run_id', p_run_id::text, false);
        v_call := v_call || jsonb_build_object('is_uncommitted', pg_current_xact_id_if_assigned() is not null);
    elsif v_route = 'loopback' and pg_current_xact_id_if_assigned() is not null then
        if current_setting('transaction_isolation') not in ('read committed', 'read uncommitted') then
            raise active_sql_transaction using
                message = 'above READ COMMITTED, a success cannot be recorded along with uncommitted work',
                hint = 'Commit the work, then call finish_success.';
        end if;
        perform batchwarden.log_send(v_route, v_call || '{"call": "committing"}');
        v_route := 'direct';
    end if;
    v_run := batchwarden.log_send(v_route, v_call);
    perform batchwarden.log_remove_open_run(p_run_id);
    if v_run is not null then
        perform batchwarden.log_let_go(v_run ->> 'job_name', (v_run ->> 'holder')::bigint);
    end if;
end $$;

create or replace function batchwarden.log_report_failure(
    p_stack text, p_run_id bigint, p_error_code text, p_error_message text)
returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    v_run jsonb;
begin
    if p_run_id is null then
        return;
    end if;
    v_run := batchwarden.log_send(
        batchwarden.log_choose_route(p_run_id, p_stack),
        jsonb_build_object('call', 'failure', 'run_id', p_run_id, 'code', left(p_error_code, @MAX_LABEL_BYTES@),
                           'message', left(p_error_message, @MAX_MESSAGE_BYTES@)));
    perform batchwarden.log_remove_open_run(p_run_id);
    if v_run ->> 'holder' is not null then
        perform batchwarden.log_let_go(v_run ->> 'job_name', (v_run ->> 'holder')::bigint);
    end if;
end $$;
