-- run_job: in the caller's transaction, or as a request to `serve`.

-- Runs job, with its lock and its record, in the caller's transaction. The SET clauses restore both settings on exit.
create or replace procedure dbms_scheduler.run_here(job dbms_scheduler.object)
language plpgsql set search_path = pg_catalog set timezone = 'UTC' as $$
declare
    v_statement text := dbms_scheduler.statement(job);
    v_started_at timestamptz := clock_timestamp();
    v_key bigint := batchwarden.lock_key(job.name);
    v_previous_mode integer;
    v_previous_date text := coalesce(current_setting('batchwarden.date', true), '');
begin
    perform batchwarden.lock_ledger_rebuild();
    v_previous_mode := batchwarden.lock_held(v_key);
    if dbms_scheduler.is_running(job) or not batchwarden.try_lock(job.name, 0, true) then
        raise object_in_use using message = format('job %s is running; try again when it has ended', job.name);
    end if;
    -- The hold becomes a runner's, so that code which guards itself with the job's name still works.
    if v_previous_mode is null then
        perform pg_advisory_xact_lock(v_key);
        perform batchwarden.unlock(job.name);
        perform pg_advisory_xact_lock(v_key + 5), set_config('batchwarden.lock_tally', '', false);
    elsif v_previous_mode = 7 then
        perform batchwarden.unlock(job.name);
    end if;
    perform set_config('TimeZone', job.time_zone, true), set_config('search_path', job.search_path, true);
    perform pg_catalog.set_config('batchwarden.date', pg_catalog.to_char(v_started_at, 'YYYY-MM-DD'), true);
    begin
        execute v_statement;
    exception when invalid_transaction_termination or active_sql_transaction then
        if sqlstate = '25001' and not exists (
            select from dbms_scheduler.parse_action(job.action) where dbms_scheduler.is_top_level_only(fragment))
        then
            raise;
        end if;
        raise invalid_transaction_termination using
            message = format('job %s commits, so it cannot run in the current session; pass use_current_session => false', job.name),
            hint = format('A `batchwarden serve` that is logged in as %I then runs it.', session_user);
    end;
    perform pg_catalog.set_config('batchwarden.date', v_previous_date, true);
    insert into batchwarden.run (job_name, correlation_id, status, started_at, ended_at, target_date)
    values (job.name, pg_catalog.gen_random_uuid(), 'SUCCESS', v_started_at, pg_catalog.clock_timestamp(), v_started_at);
end $$;

-- Whether the action of job, a result of in_full, or a procedure that it names, even indirectly, has a statement that
-- ends a transaction. Names are matched as words, in any schema.
create or replace function dbms_scheduler.can_commit(job dbms_scheduler.object) returns boolean
language sql stable
return exists (
    with recursive reachable (source) as (
        select job.action collate "default"
        union
        select p.prosrc collate "default" from reachable cross join batchwarden.split_words(source) as word
        join pg_catalog.pg_proc as p on p.proname = word::name and p.prokind = 'p'
        where p.pronamespace <> 'dbms_scheduler'::regnamespace
    )
    select from reachable cross join dbms_scheduler.parse_action(source)
    where keyword in ('commit', 'rollback') or dbms_scheduler.is_top_level_only(fragment));

create or replace function dbms_scheduler.has_scheduler() returns boolean
language plpgsql as $$
begin
    return exists (select from batchwarden.scheduler
                   where origin = dbms_scheduler.origin(dbms_scheduler.login()) and not stopped
                     and seen_at > clock_timestamp() - interval '30 seconds');
end $$;

-- Asks `serve` to run a job, and returns the request's id. The correlation id's prefix lets it start a disabled job.
create or replace function dbms_scheduler.request_run(p_name text) returns bigint
language plpgsql as $$
declare
    v_request_id bigint;
begin
    insert into batchwarden.request (job_name, kind, correlation_id, created_at)
    values (p_name, 'trigger', 'run_job:' || gen_random_uuid(), now()) returning request_id into v_request_id;
    return v_request_id;
end $$;

-- Has `serve` run a job, waits for the run, and raises its error. It commits the caller's transaction.
create or replace procedure dbms_scheduler.run_and_wait(job dbms_scheduler.object)
language plpgsql as $$
declare
    v_request_id bigint;
    v_is_pending boolean;
    v_run batchwarden.run;
begin
    -- If the caller held the job's lock, the run could never start.
    perform batchwarden.lock_ledger_rebuild();
    if dbms_scheduler.is_running(job) or batchwarden.lock_held(batchwarden.lock_key(job.name)) is not null then
        raise object_in_use using message = format('job %s is running; try again when it has ended', job.name);
    end if;
    v_request_id := dbms_scheduler.request_run(job.name);
    loop
        commit;
        -- The run replaces the request in one transaction, so the request must be read first.
        v_is_pending := exists (select from batchwarden.request where request_id = v_request_id);
        select * into v_run from batchwarden.run where (job_name, scope, cause) = (job.name, '', 'trigger ' || v_request_id);
        exit when not v_is_pending and v_run.status is distinct from 'RUNNING';
        if not dbms_scheduler.has_scheduler() and (v_is_pending or not batchwarden.is_alive(v_run.holder)) then
            raise object_not_in_prerequisite_state using message = format(
                'job %s has not finished, and no `serve` is logged in as %I any more; see `batchwarden runs`', job.name, session_user);
        end if;
        perform pg_sleep(0.1);
    end loop;
    if v_run.status is distinct from 'SUCCESS' then
        raise using errcode = case when v_run.error_code ~ '^[0-9A-Z]{5}$' then v_run.error_code else 'P0001' end,
            message = format('job %s did not succeed: %s', job.name, coalesce(v_run.error_message, v_run.status, 'its request was withdrawn'));
    end if;
end $$;

-- Dynamic SQL cannot commit, so `serve` runs a job that does, unless the caller is in a transaction block.
create or replace procedure dbms_scheduler.run_job(job_name text, use_current_session boolean default true)
language plpgsql as $$
declare
    v_name text;
    v_job dbms_scheduler.object;
    v_is_standalone boolean;
begin
    if use_current_session is false
       and dbms_scheduler.forward_call('run_job', jsonb_build_object('job_name', job_name, 'use_current_session', false))
    then
        return;
    end if;
    call dbms_scheduler.check_caller();
    v_is_standalone := now() > statement_timestamp() or batchwarden.log_is_alone() is not false
        or now() = statement_timestamp() and current_query() ~* $re$^\s*do\M$re$;
    foreach v_name in array array(select dbms_scheduler.listed(job_name)) loop
        v_job := dbms_scheduler.in_full(dbms_scheduler.own(v_name, 'job'));
        if use_current_session is false then
            perform dbms_scheduler.request_run(v_job.name);
            perform dbms_scheduler.warn_uncommitted(v_job.name);
            if not dbms_scheduler.has_scheduler() then
                raise warning 'job % starts when a `batchwarden serve` is logged in as %; none is now', v_job.name, session_user;
            end if;
        elsif v_is_standalone and dbms_scheduler.has_scheduler() and dbms_scheduler.can_commit(v_job) then
            call dbms_scheduler.run_and_wait(v_job);
        else
            call dbms_scheduler.run_here(v_job);
        end if;
    end loop;
end $$;
