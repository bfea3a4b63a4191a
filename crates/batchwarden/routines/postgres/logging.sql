-- The logging calls.

-- Stores the settings of an externally started job. An omitted setting is reset to its default.
create or replace function batchwarden.define_job(
    name text, job_group text default null, display_name text default null, owner_team text default null,
    schedule text default null, tz text default null, expected interval default null, sla interval default null,
    stall interval default null, grace interval default null, alert_after integer default null,
    alert_level text default null, keep interval default null, keep_failed interval default null,
    every_date boolean default null)
returns void
language plpgsql set search_path = pg_catalog, pg_temp set extra_float_digits = 1 as $$
declare
    v_alert_level text := replace(lower(alert_level), 'warning', 'warn');
    v_response jsonb;
begin
    if v_alert_level not in ('info', 'warn', 'critical') then
        raise invalid_parameter_value using message = 'alert_level must be info, warn or critical';
    elsif alert_after < 1 then
        raise invalid_parameter_value using message = 'alert_after must be 1 or more';
    elsif least(expected, sla, stall, grace, keep, keep_failed) < interval '0'
        or greatest(expected, sla, stall, grace, keep, keep_failed) > interval '@MAX_DURATION_DAYS@ days' then
        raise invalid_parameter_value using message = 'a duration must be from 0 to @MAX_DURATION_DAYS@ days';
    end if;
    perform now() at time zone tz;
    -- A definition could use the caller's transaction, but start_run through the loopback would block on it.
    v_response := batchwarden.log_send(
        case when batchwarden.log_dblink() is null then 'direct' else 'loopback' end,
        jsonb_build_object(
            'call', 'define', 'job_name', name, 'job_group', job_group, 'display_name', display_name,
            'owner_team', owner_team, 'schedule', schedule, 'tz', coalesce(tz, current_setting('TimeZone')),
            'expected_sec', nullif(date_part('epoch', expected), 0), 'sla_sec', nullif(date_part('epoch', sla), 0),
            'stall_sec', nullif(date_part('epoch', stall), 0), 'grace_sec', date_part('epoch', grace),
            'alert_after', alert_after, 'alert_level', v_alert_level, 'every_date', every_date,
            'keep_sec', date_part('epoch', keep), 'keep_failed_sec', date_part('epoch', keep_failed)));
    if v_response ->> 'source' = 'file' then
        raise warning 'the job % is defined in a jobs file, whose settings stay; change them there', name;
    elsif v_response ->> 'source' <> 'sql' then
        raise warning 'the job % had other settings, from its runs; these replace them', name;
    end if;
end $$;

-- Takes the job's lock and records a start. The run is LOST if this session ends before it is finished.
create or replace function batchwarden.start_run(
    p_job_name text, p_scheduler_job_name text default null, p_target_date date default null,
    p_target_key text default null)
returns bigint
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    v_run_id bigint := batchwarden.log_runner_run();
    v_call jsonb := jsonb_build_object(
        'call', 'start', 'job_name', p_job_name, 'scheduler_job_name', left(p_scheduler_job_name, @MAX_LABEL_BYTES@),
        'target_date', p_target_date, 'target_key', nullif(p_target_key, ''));
    v_stack text;
    v_route text;
    v_key bigint;
    v_held_mode integer;
    v_result integer;
    v_holder bigint;
begin
    if octet_length(p_target_key) > @MAX_KEY_BYTES@ then
        raise invalid_parameter_value using message = 'a key has at most @MAX_KEY_BYTES@ bytes';
    elsif p_target_date not between '0001-01-01' and '9999-12-31' then
        raise invalid_parameter_value using message = 'the target date must be in the years 1 to 9999';
    end if;
    get diagnostics v_stack = pg_context;
    v_route := case when v_run_id is null then batchwarden.log_route(v_stack) else 'runner' end;
    if v_route = 'runner' and p_job_name = current_setting('batchwarden.job') then
        if current_setting('batchwarden.succeeded_run_id', true) is distinct from v_run_id::text then
            perform set_config('batchwarden.joined_dates', concat_ws(
                ' ', current_setting('batchwarden.joined_dates', true), v_call ->> 'target_date'), false);
            perform batchwarden.log_send(v_route, v_call || jsonb_build_object('run_id', v_run_id));
            return v_run_id;
        end if;
        -- After finish_success the name starts nested runs. They cannot have the runner's date: a date's latest run
        -- decides its result, so their success would hide the runner's failure.
        if strpos(concat(current_setting('batchwarden.date', true), current_setting('batchwarden.joined_dates', true)),
                  v_call ->> 'target_date') > 0
        then
            v_call := v_call - 'target_date';
        end if;
    end if;

    v_key := batchwarden.lock_named(p_job_name);
    if v_route = 'runner' then
        v_run_id := batchwarden.nested_reserve_id(p_job_name);
    end if;
    perform batchwarden.lock_ledger_rebuild();
    v_held_mode := batchwarden.lock_held(v_key);
    -- Unlike try_lock, this accepts a lock from an earlier transaction, which is how a client in autocommit mode guards
    -- a job. The first run's row prevents a second run in the same session.
    v_result := case when v_held_mode is null then batchwarden.lock_request(v_key, 6, 0, false)
                     when v_held_mode <> 7 then batchwarden.lock_convert(v_key, 6, 0) end;
    if v_result <> 0 then
        raise lock_not_available using
            message = format('the job %s is running already, or its lock is held', p_job_name),
            hint = '`batchwarden locks` shows the holder.';
    end if;

    -- The run's hold must survive the caller's own release of the name. A new lock gets the runner part, and one that
    -- the caller already holds is acquired a second time.
    if v_held_mode is null then
        perform pg_advisory_lock(v_key + 5), set_config('batchwarden.lock_tally', '', false);
    elsif v_held_mode <> 7 then
        perform batchwarden.lock_keep(v_key, 6);
    end if;
    if v_route = 'runner' then
        -- The lock is held until the runner has recorded the end and reset the session.
        perform batchwarden.log_send(v_route, v_call || jsonb_build_object('run_id', v_run_id));
        return batchwarden.log_add_open_run(v_run_id);
    end if;
    begin
        v_holder := batchwarden.holder_begin();
        v_run_id := batchwarden.log_send(v_route, v_call || jsonb_build_object(
            'holder', v_holder, 'host', coalesce(host(inet_client_addr()), 'local'))) ->> 'run_id';
    exception when query_canceled or others then
        if v_held_mode = 7 then
            perform batchwarden.holder_end(v_holder);
        else
            perform batchwarden.log_let_go(p_job_name, v_holder);
        end if;
        raise;
    end;
    if v_route = 'direct' and v_held_mode is distinct from 7 then
        perform batchwarden.log_defer_hold(v_key, v_holder, v_held_mode is null);
    end if;
    return batchwarden.log_add_open_run(v_run_id);
end $$;

-- Reports progress.
create or replace function batchwarden.heartbeat(
    p_run_id bigint, p_phase text, p_message text default null, p_rows_done bigint default null)
returns void
language plpgsql as $$
declare
    v_stack text;
begin
    get diagnostics v_stack = pg_context;
    perform batchwarden.log_report_progress(v_stack, p_run_id, p_phase, p_message, p_rows_done, null);
end $$;

-- Records success. If there is uncommitted work, the success commits with it, or the run is FAILED.
create or replace function batchwarden.finish_success(p_run_id bigint, p_rows_processed bigint default null)
returns void
language plpgsql as $$
declare
    v_stack text;
begin
    get diagnostics v_stack = pg_context;
    perform batchwarden.log_report_success(v_stack, p_run_id, p_rows_processed);
end $$;

-- Records failure. A null p_run_id is ignored, so that an exception handler does not mask an error of start_run.
create or replace function batchwarden.finish_failed(
    p_run_id bigint, p_error_code text default null, p_error_message text default null)
returns void
language plpgsql as $$
declare
    v_stack text;
begin
    get diagnostics v_stack = pg_context;
    perform batchwarden.log_report_failure(v_stack, p_run_id, p_error_code, p_error_message);
end $$;

-- Overloads for the types of code converted from Oracle. The planner inlines them, so they add no stack frame.
--
-- A call with untyped or integer arguments must not be ambiguous. So each overload has a string parameter that is
-- not text, which makes it the second choice. finish_success has none, and uses the preferred numeric type instead.
create or replace function batchwarden.start_run(
    p_job_name batchwarden.text_argument, p_scheduler_job_name text default null,
    p_target_date batchwarden.timestamp_argument default null, p_target_key text default null)
returns bigint
language sql
return batchwarden.start_run(p_job_name::text, p_scheduler_job_name, p_target_date::date, p_target_key);

create or replace function batchwarden.heartbeat(
    p_run_id numeric, p_phase batchwarden.text_argument, p_message text default null,
    p_rows_done numeric default null)
returns void
language sql
return batchwarden.heartbeat(p_run_id::bigint, p_phase::text, p_message, p_rows_done::bigint);

create or replace function batchwarden.finish_success(
    p_run_id double precision, p_rows_processed double precision default null)
returns void
language sql
return batchwarden.finish_success(p_run_id::bigint, p_rows_processed::bigint);

create or replace function batchwarden.finish_failed(p_run_id bigint, p_error_code numeric, p_error_message text)
returns void
language sql
return batchwarden.finish_failed(p_run_id, p_error_code::text, p_error_message);

create or replace function batchwarden.finish_failed(
    p_run_id numeric, p_error_code batchwarden.text_argument, p_error_message text default null)
returns void
language sql
return batchwarden.finish_failed(p_run_id::bigint, p_error_code::text, p_error_message);

create or replace function batchwarden.finish_failed(
    p_run_id numeric, p_error_code numeric, p_error_message batchwarden.text_argument)
returns void
language sql
return batchwarden.finish_failed(p_run_id::bigint, p_error_code::text, p_error_message::text);
