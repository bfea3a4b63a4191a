-- The procedures of DBMS_SCHEDULER that enable, stop and drop. Each takes a comma list where Oracle's does.

create or replace function dbms_scheduler.is_running(job dbms_scheduler.object) returns boolean
language sql stable
return job.kind = 'job' and exists (select from dbms_scheduler.own_run where job_name = job.name);

-- Fails if target is a running job that has not been asked to stop, or a program, schedule or class that a job uses.
create or replace procedure dbms_scheduler.check_unused(target dbms_scheduler.object)
language plpgsql as $$
declare
    v_dependent_job text := (select min(name) from dbms_scheduler.object
                    where (owner, program_name) = (target.owner, target.name) or (owner, schedule_name) = (target.owner, target.name)
                       or target.kind = 'job class' and (owner, job_class) = (target.owner, target.name));
begin
    if target.kind = 'job' and exists (select from dbms_scheduler.own_run join batchwarden.run using (run_id, job_name)
                                       where job_name = target.name and stop_requested_at is null)
    then
        raise object_in_use using message = format('job %s is running; stop it, or pass force => true', target.name);
    elsif v_dependent_job is not null then
        raise dependent_objects_still_exist using
            message = format('job %s uses the %s %s; change that job, or pass force => true', v_dependent_job, target.kind, target.name);
    end if;
end $$;

create or replace procedure dbms_scheduler.set_enabled(names text, wanted boolean, force boolean)
language plpgsql as $$
declare
    v_name text;
    v_object dbms_scheduler.object;
begin
    for v_name in select dbms_scheduler.listed(names) loop
        v_object := dbms_scheduler.own(v_name);
        if v_object.kind not in ('job', 'program') then
            raise wrong_object_type using message = format('%s is a %s; enable or disable its jobs', v_object.name, v_object.kind);
        elsif v_object.enabled <> wanted then
            if force is not true then
                call dbms_scheduler.check_unused(v_object);
            end if;
            update dbms_scheduler.object set enabled = wanted where (owner, name) = (v_object.owner, v_object.name);
        end if;
    end loop;
end $$;

-- Asks a job's run to stop, if it has one.
create or replace function dbms_scheduler.request_stop(job dbms_scheduler.object) returns boolean
language plpgsql as $$
begin
    update batchwarden.run set stop_requested_at = coalesce(stop_requested_at, now())
    where run_id in (select run_id from dbms_scheduler.own_run where job_name = job.name);
    return found;
end $$;

create or replace procedure dbms_scheduler.drop_objects(names text, of_kind text, force boolean, defer boolean default false)
language plpgsql as $$
declare
    v_name text;
    v_object dbms_scheduler.object;
begin
    if force and defer then
        raise invalid_parameter_value using message = 'force stops a running job, and defer lets it finish; pass only one';
    end if;
    for v_name in select dbms_scheduler.listed(names) loop
        v_object := dbms_scheduler.own(v_name, of_kind);
        if force and of_kind = 'job' then
            perform dbms_scheduler.request_stop(v_object);
        elsif force then
            update dbms_scheduler.object set enabled = false
            where owner = v_object.owner and case of_kind when 'job class' then v_object.name = job_class
                                                          else v_object.name in (program_name, schedule_name) end;
        elsif defer is not true then
            call dbms_scheduler.check_unused(v_object);
        end if;
        delete from dbms_scheduler.object where (owner, name) = (v_object.owner, v_object.name);
    end loop;
end $$;

-- Applies p_operation to each name in the list p_names. Under ABSORB_ERRORS an error becomes a warning, and affects only its name.
create or replace procedure dbms_scheduler.apply_operation(
    p_operation text, p_names text, p_commit_semantics text, p_force boolean, p_defer boolean default false)
language plpgsql as $$
declare
    v_name text;
begin
    if upper(p_commit_semantics) not in ('STOP_ON_FIRST_ERROR', 'TRANSACTIONAL', 'ABSORB_ERRORS') then
        raise invalid_parameter_value using message = format(
            'commit_semantics must be STOP_ON_FIRST_ERROR, TRANSACTIONAL or ABSORB_ERRORS, got %s', p_commit_semantics);
    end if;
    for v_name in select dbms_scheduler.listed(p_names) loop
        if upper(p_commit_semantics) = 'ABSORB_ERRORS' then
            begin
                call dbms_scheduler.apply_operation(p_operation, v_name, null, p_force, p_defer);
            exception when others then
                raise warning 'cannot % %: %', p_operation, trim(v_name), sqlerrm;
            end;
        elsif p_operation = 'drop' then
            call dbms_scheduler.drop_objects(v_name, 'job', p_force, p_defer);
        elsif p_operation <> 'stop' then
            call dbms_scheduler.set_enabled(v_name, p_operation = 'enable', p_force);
        elsif not dbms_scheduler.request_stop(dbms_scheduler.own(v_name, 'job')) then
            raise object_not_in_prerequisite_state using message = format('job %s is not running', dbms_scheduler.folded(v_name));
        end if;
    end loop;
end $$;

create or replace procedure dbms_scheduler.enable(name text, commit_semantics text default 'STOP_ON_FIRST_ERROR')
language plpgsql as $$
declare
    v_name text;
begin
    if dbms_scheduler.forward_call('enable', jsonb_build_object('name', name, 'commit_semantics', commit_semantics)) then
        return;
    end if;
    call dbms_scheduler.apply_operation('enable', name, commit_semantics, true);
    -- With `= any`, a plan made for a small table reads all of the owner's objects.
    for v_name in select upper(btrim(item, ' "')) from dbms_scheduler.listed(name) as item loop
        perform dbms_scheduler.warn_uncommitted(o.name) from dbms_scheduler.object as o
        where (o.owner, o.name) = (dbms_scheduler.login(), v_name) and o.kind = 'job' and o.enabled
          and coalesce(o.start_date, now()) < now() + interval '1 hour';
    end loop;
end $$;

create or replace procedure dbms_scheduler.disable(
    name text, force boolean default false, commit_semantics text default 'STOP_ON_FIRST_ERROR')
language plpgsql as $$
begin
    if dbms_scheduler.forward_call('disable', jsonb_build_object(
        'name', name, 'force', force, 'commit_semantics', commit_semantics))
    then
        return;
    end if;
    call dbms_scheduler.apply_operation('disable', name, commit_semantics, force);
end $$;

create or replace procedure dbms_scheduler.stop_job(
    job_name text, force boolean default false, commit_semantics text default 'STOP_ON_FIRST_ERROR')
language plpgsql as $$
begin
    if dbms_scheduler.forward_call('stop_job', jsonb_build_object(
        'job_name', job_name, 'force', force, 'commit_semantics', commit_semantics))
    then
        return;
    end if;
    call dbms_scheduler.apply_operation('stop', job_name, commit_semantics, force);
end $$;

create or replace procedure dbms_scheduler.drop_job(
    job_name text, force boolean default false, defer boolean default false, commit_semantics text default 'STOP_ON_FIRST_ERROR')
language plpgsql as $$
begin
    if dbms_scheduler.forward_call('drop_job', jsonb_build_object(
        'job_name', job_name, 'force', force, 'defer', defer, 'commit_semantics', commit_semantics))
    then
        return;
    end if;
    call dbms_scheduler.apply_operation('drop', job_name, commit_semantics, force, defer);
end $$;

create or replace procedure dbms_scheduler.drop_program(program_name text, force boolean default false)
language plpgsql as $$
begin
    if dbms_scheduler.forward_call('drop_program', jsonb_build_object('program_name', program_name, 'force', force)) then
        return;
    end if;
    call dbms_scheduler.drop_objects(program_name, 'program', force);
end $$;

create or replace procedure dbms_scheduler.drop_schedule(schedule_name text, force boolean default false)
language plpgsql as $$
begin
    if dbms_scheduler.forward_call('drop_schedule', jsonb_build_object('schedule_name', schedule_name, 'force', force)) then
        return;
    end if;
    call dbms_scheduler.drop_objects(schedule_name, 'schedule', force);
end $$;

create or replace procedure dbms_scheduler.drop_job_class(job_class_name text, force boolean default false)
language plpgsql as $$
begin
    if dbms_scheduler.forward_call('drop_job_class', jsonb_build_object('job_class_name', job_class_name, 'force', force)) then
        return;
    end if;
    call dbms_scheduler.drop_objects(job_class_name, 'job class', force);
end $$;

-- The runs remain for the job's retention period, since they record which slots are used.
create or replace procedure dbms_scheduler.purge_log(
    log_history numeric default 0, which_log text default 'JOB_AND_WINDOW_LOG', job_name text default null)
language plpgsql as $$
declare
    v_names text[] := (select array_agg(dbms_scheduler.folded(name)) from dbms_scheduler.listed(job_name) as name
                       where job_name <> '');
begin
    call dbms_scheduler.check_caller();
    if upper(which_log) not in ('JOB_LOG', 'JOB_AND_WINDOW_LOG') then
        raise feature_not_supported using message = format('the log %s is not supported; there is only JOB_LOG', which_log);
    elsif (log_history between 0 and 1000000) is not true then
        raise invalid_parameter_value using message = 'log_history is 0 to 1000000 days';
    end if;
    delete from dbms_scheduler.log as l using batchwarden.run as r
    where r.run_id = l.run_id and l.owner = dbms_scheduler.login() and (v_names is null or r.job_name = any (v_names))
      and clock_timestamp() - r.ended_at >= log_history * interval '1 day';
end $$;
