-- Nested runs: those that start_run begins in a runner's session, other than the runner's own run.
--
-- The runner writes their records on another connection, with its own holder. The job's session calls the first three
-- functions, which are SECURITY DEFINER because it may have changed its role.

-- Returns a new nested run's id. A read-only transaction cannot call nextval, and gets a negative temporary id.
create or replace function batchwarden.nested_reserve_id(p_job_name text) returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    if batchwarden.log_runner_run() is null then
        return null;
    elsif exists (select from batchwarden.job where job_name = p_job_name and not enabled) then
        perform batchwarden.log_refuse_disabled(p_job_name);
    elsif current_setting('transaction_read_only') = 'on' then
        return -(date_part('epoch', clock_timestamp()) * 1e6)::bigint;
    end if;
    return nextval('batchwarden.run_run_id_seq');
end $$;

-- Whether a stop was requested for a nested run of this session. Null for any other run. A run with no visible row is
-- assumed to be nested, because the runner may not have written it yet.
create or replace function batchwarden.nested_get_stop_request(p_run_id bigint) returns boolean
language plpgsql strict security definer set search_path = pg_catalog, pg_temp as $$
declare
    v_run batchwarden.run;
begin
    if batchwarden.log_runner_run() is null then
        return null;
    end if;
    select * into v_run from batchwarden.run where run_id = p_run_id;
    return case when not found or v_run.holder = current_setting('batchwarden.fence')::bigint
                then v_run.stop_requested_at is not null end;
end $$;

-- Writes a row that commits with the caller's work. False if there is no uncommitted work.
create or replace function batchwarden.nested_mark_success(p_run_id bigint) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    if batchwarden.log_runner_run() is null or pg_current_xact_id_if_assigned() is null
        or current_setting('transaction_read_only') = 'on'
    then
        return false;
    end if;
    insert into batchwarden.nested_success values (p_run_id, clock_timestamp()) on conflict do nothing;
    return true;
end $$;

-- Records the start that p_call describes, and returns the run's id. It is idempotent.
create or replace function batchwarden.nested_start(p_runner_run_id bigint, p_call jsonb) returns bigint
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    v_run_id bigint := case when (p_call ->> 'run_id')::bigint > 0 then (p_call ->> 'run_id')::bigint end;
begin
    if exists (select from batchwarden.run where run_id = v_run_id) then
        return v_run_id;
    end if;
    -- The job's transaction may have defined this job, and those settings must not be overwritten.
    insert into batchwarden.job (job_name, source, prune_at, created_at, updated_at)
    select p_call ->> 'job_name', 'sql', now(), now(), now()
    where not exists (select from batchwarden.job where job_name = p_call ->> 'job_name')
    on conflict do nothing;
    -- A runner that was killed does not delete its rows.
    delete from batchwarden.nested_success as s where finished_at < now() - interval '30 days'
        and not exists (select from batchwarden.run where run_id = s.run_id and status = 'RUNNING');
    return (select batchwarden.log_start(p_call || jsonb_build_object(
                'run_id', v_run_id, 'holder', holder, 'host', host, 'pid', pid, 'correlation_id', correlation_id,
                'scheduler_job_name', coalesce(p_call ->> 'scheduler_job_name', scheduler_job_name, job_name),
                'target_date', coalesce((p_call ->> 'target_date')::date,
                                        case when job_name <> p_call ->> 'job_name' then target_date end))) ->> 'run_id'
            from batchwarden.run where run_id = p_runner_run_id);
end $$;

-- Ends a nested run, whose id in the job's session is p_session_run_id. A committed success overrides p_status.
-- p_is_interrupted is true after Ctrl-C.
create or replace function batchwarden.nested_end(
    p_runner_run_id bigint, p_session_run_id bigint, p_run_id bigint, p_status text, p_error_code text,
    p_error_message text, p_row_count bigint, p_is_interrupted boolean)
returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    v_finished_at timestamptz;
begin
    delete from batchwarden.nested_success where run_id = p_session_run_id returning finished_at into v_finished_at;
    if found or p_status = 'SUCCESS' then
        perform batchwarden.record_end(p_run_id, 'SUCCESS', null, null, null, p_row_count, 0);
        update batchwarden.run set ended_at = greatest(started_at, v_finished_at)
        where run_id = p_run_id and status = 'SUCCESS' and v_finished_at is not null;
        perform batchwarden.record_key(p_run_id);
        return;
    end if;
    update batchwarden.run
    set stop_requested_at = coalesce(
        stop_requested_at, case when p_is_interrupted then now() end,
        (select stop_requested_at from batchwarden.run where run_id = p_runner_run_id))
    where run_id = p_run_id and status = 'RUNNING';
    perform batchwarden.record_end(
        run_id, case when stop_requested_at is null then p_status else 'CANCELED' end,
        null, p_error_code, p_error_message, null, 0)
    from batchwarden.run where run_id = p_run_id;
    -- A rollback after finish_success is detected only when the SQL ends. A success supersedes a
    -- failure only if the two do not overlap, so the failure ends when the job's next run starts.
    update batchwarden.run as r
    set ended_at = least(ended_at, (
        select started_at from batchwarden.run
        where job_name = r.job_name and run_id > r.run_id order by run_id limit 1))
    where run_id = p_run_id;
end $$;
