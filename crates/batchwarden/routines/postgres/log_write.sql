-- The writes of logging calls outside the runner. The record_* functions wrap the library's own statements.

-- Stores a job's definition. Returns the source of the previous definition, if that differed.
create or replace function batchwarden.log_define(p_call jsonb) returns jsonb
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    v_new_job batchwarden.job := jsonb_populate_record(null::batchwarden.job, p_call);
    v_old_job batchwarden.job;
begin
    perform batchwarden.lock_named(v_new_job.job_name);
    select * into v_old_job from batchwarden.job where job_name = v_new_job.job_name and retired_at is null;
    if jsonb_populate_record(v_old_job, p_call) is not distinct from v_old_job then
        return null;
    elsif v_old_job.source is distinct from 'file' then
        perform batchwarden.record_job(v_new_job);
    end if;
    return jsonb_build_object('source', v_old_job.source);
end $$;

create or replace function batchwarden.log_refuse_disabled(p_job_name text) returns void
language plpgsql as $$
begin
    raise object_not_in_prerequisite_state using
        message = pg_catalog.format('the job %s is disabled', p_job_name), hint = '`batchwarden enable` lets it run.';
end $$;

-- A bitmap scan would read the job's whole history to prune the oldest of it.
create or replace function batchwarden.log_start(p_call jsonb) returns jsonb
language plpgsql set search_path = pg_catalog, pg_temp set enable_bitmapscan = off as $$
declare
    v_run batchwarden.run := jsonb_populate_record(null::batchwarden.run, p_call);
    v_running_run_id bigint;
    v_keep_seconds double precision;
    v_keep_failed_seconds double precision;
begin
    -- With no settings given, this changes no existing job.
    perform batchwarden.log_define(jsonb_build_object('job_name', v_run.job_name));
    perform batchwarden.record_lost(v_run.job_name);
    -- An earlier run of this session is RUNNING until its work commits. A nested one has the same holder, and any
    -- other has the error code that finish_success has set through the loopback.
    select run_id into v_running_run_id from batchwarden.run
    where job_name = v_run.job_name and status = 'RUNNING' and holder <> v_run.holder
      and (pid, error_code) is distinct from (v_run.pid, '40000');
    if found then
        raise lock_not_available using
            message = format('the job %s is running already, as run %s', v_run.job_name, v_running_run_id),
            hint = 'If this session started it, end it with finish_success or finish_failed.';
    end if;
    -- A caller in SQL has no --force, so its key is recorded and never refused.
    insert into batchwarden.run (run_id, job_name, target_date, target_key, correlation_id, scheduler_job_name,
        host, pid, holder, fence, status, started_at)
    select coalesce(v_run.run_id, nextval('batchwarden.run_run_id_seq')), job_name, v_run.target_date, v_run.target_key,
           coalesce(v_run.correlation_id, gen_random_uuid()::text), v_run.scheduler_job_name,
           v_run.host, v_run.pid, v_run.holder, v_run.holder, 'RUNNING', batchwarden.now()
    from batchwarden.job where job_name = v_run.job_name and enabled
    returning run_id into v_run.run_id;
    if not found then
        perform batchwarden.log_refuse_disabled(v_run.job_name);
    end if;

    -- In a store that only SQL callers use, nothing else would prune.
    select coalesce(keep_sec, @DEFAULT_KEEP_DAYS@ * 86400), keep_failed_sec into v_keep_seconds, v_keep_failed_seconds
    from batchwarden.job where job_name = v_run.job_name;
    v_keep_failed_seconds := coalesce(v_keep_failed_seconds, greatest(v_keep_seconds, @DEFAULT_KEEP_FAILED_DAYS@ * 86400));
    perform batchwarden.record_pruning(v_run.job_name, outcome, -keep, 20)
    from unnest(array['SUCCESS', 'FAILED', 'CANCELED', 'LOST']) as outcome,
         lateral (select case outcome when 'SUCCESS' then v_keep_seconds else v_keep_failed_seconds end) as kept (keep)
    -- This avoids planning the pruning statement on most starts.
    where batchwarden.plus(batchwarden.now(), -keep) > (
        select ended_at from batchwarden.run where job_name = v_run.job_name and status between outcome and outcome
        order by status, run_id limit 1);
    return jsonb_build_object('run_id', v_run.run_id);
end $$;

-- Applies a logging call. Returns the job's name and holder if the caller must now release them.
create or replace function batchwarden.log_write(p_call jsonb) returns jsonb
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    v_call_type text := p_call ->> 'call';
    v_row_count bigint := p_call ->> 'rows';
    v_run batchwarden.run;
    v_is_live boolean;
    v_is_own_run boolean;
    v_ordinal bigint;
    -- The store's clock is fixed at the start of the client's statement, which may be a long procedure.
    v_elapsed_seconds double precision := date_part('epoch', clock_timestamp() - statement_timestamp());
begin
    if v_call_type = 'define' then
        return batchwarden.log_define(p_call - 'call' - 'pid');
    elsif v_call_type = 'start' then
        return batchwarden.log_start(p_call);
    end if;

    select * into v_run from batchwarden.run where run_id = (p_call ->> 'run_id')::bigint for no key update;
    if not found then
        raise no_data_found using
            message = format('there is no run %s', coalesce(p_call ->> 'run_id', 'null')),
            hint = 'Pass the id that start_run gave.';
    end if;
    v_is_live := v_run.status = 'RUNNING' and batchwarden.is_alive(v_run.holder);
    v_is_own_run := v_run.pid = (p_call ->> 'pid')::bigint
        and not exists (select from batchwarden.lock_holder where holder = v_run.holder);
    -- An exception handler may still record why the work was rolled back after finish_success.
    if not v_is_live and (v_call_type = 'failure' and v_is_own_run and v_run.error_code = '40000') is not true then
        raise object_not_in_prerequisite_state using
            message = format('run %s has ended as %s', v_run.run_id, replace(v_run.status, 'RUNNING', 'LOST')),
            hint = 'A run lasts only as long as the session that called start_run, so keep that connection.';
    elsif v_call_type <> 'beat' and v_is_own_run is not true then
        raise object_not_in_prerequisite_state using
            message = format('run %s belongs to another session', v_run.run_id),
            hint = 'Finish it on the connection that started it.';
    end if;

    case v_call_type
    when 'beat' then
        if v_is_own_run and v_run.stop_requested_at is not null then
            raise operator_intervention using message = 'stopped on request';
        end if;
        select coalesce(max(ordinal), 0) + 1 into v_ordinal from batchwarden.beat where run_id = v_run.run_id;
        v_run.phase := coalesce(p_call ->> 'phase', v_run.phase);
        perform batchwarden.record_beat(v_run.run_id, v_ordinal, 0, v_run.phase, p_call ->> 'message', v_row_count),
                batchwarden.record_progress(v_run.run_id, v_run.phase, coalesce(v_row_count, v_run.rows_processed),
                                            coalesce((p_call ->> 'total')::bigint, v_run.rows_total), 0),
                batchwarden.record_thinning(v_run.run_id, @FIRST_BEAT_COUNT@, v_ordinal - @LAST_BEAT_COUNT@);
        return null;
    when 'committing' then
        -- The subsequent success clears this error. If that is rolled back, the run ends with it.
        update batchwarden.run
        set error_code = '40000', error_message = 'its transaction was rolled back after finish_success'
        where run_id = v_run.run_id;
        return null;
    when 'success' then
        perform batchwarden.record_end(v_run.run_id, 'SUCCESS', null, null, null, v_row_count, v_elapsed_seconds);
        perform batchwarden.record_key(v_run.run_id);
    when 'failure' then
        perform batchwarden.record_end(
            v_run.run_id, case when v_run.stop_requested_at is null then 'FAILED' else 'CANCELED' end,
            null, p_call ->> 'code', p_call ->> 'message', null, v_elapsed_seconds);
    end case;
    return jsonb_build_object('job_name', v_run.job_name, 'holder', case when v_is_live then v_run.holder end);
end $$;
