-- Triggers that validate every write to dbms_scheduler.object, including those that bypass the procedures.

create or replace procedure dbms_scheduler.check_action(new dbms_scheduler.object)
language plpgsql as $$
begin
    if new.action_type = 'CHAIN' then
        raise feature_not_supported using message = 'the type CHAIN is not supported',
            hint = 'Put the steps in a jobs file, and join them with "after".';
    elsif new.action_type in ('EXECUTABLE', 'EXTERNAL_SCRIPT', 'SQL_SCRIPT', 'BACKUP_SCRIPT') then
        raise feature_not_supported using
            message = format('the type %s is not supported: commands never come from the database', new.action_type),
            hint = 'Put the command in a jobs file on the host that is to run it.';
    elsif (new.action_type in ('STORED_PROCEDURE', 'PLSQL_BLOCK') and new.action ~ $re$\S$re$) is not true then
        raise invalid_parameter_value using
            message = format('%s %s needs the type STORED_PROCEDURE or PLSQL_BLOCK, and an action', new.kind, new.name),
            hint = 'Pass program_name and schedule_name by name.';
    elsif octet_length(new.action) + octet_length(new.argument_values::text) > 1048576 then
        raise program_limit_exceeded using message = 'an action and its arguments may have at most 1 MiB';
    elsif new.action_type = 'PLSQL_BLOCK' and new.number_of_arguments > 0 then
        raise invalid_parameter_value using message = 'a PLSQL_BLOCK takes no arguments; use a STORED_PROCEDURE';
    elsif new.action_type = 'STORED_PROCEDURE' then
        begin
            perform parse_ident(new.action);
        exception when invalid_parameter_value then
            raise invalid_parameter_value using message = 'the action of a STORED_PROCEDURE is its name alone',
                hint = 'Give arguments with set_job_argument_value, or use a PLSQL_BLOCK.';
        end;
    end if;
end $$;

create or replace function dbms_scheduler.check_object() returns trigger
language plpgsql as $$
begin
    if (new.owner, new.name, new.kind) <> (old.owner, old.name, old.kind) then
        raise feature_not_supported using message = 'an object keeps its owner and name; drop it and create another';
    elsif octet_length(convert_to(new.name, 'UTF8')) not between 1 and 128 or new.name like 'ORA$%' then
        raise invalid_name using message = 'a name has 1 to 128 bytes, and does not begin with ORA$';
    elsif tg_op = 'INSERT' and new.kind = 'job' and exists (select from dbms_scheduler.job_owner where job_name = new.name) then
        raise duplicate_object using message = format('the job %s belongs to another role; choose another name', new.name);
    elsif new.program_name is not null and (num_nonnulls(new.action_type, new.action) > 0 or new.number_of_arguments > 0) then
        raise invalid_parameter_value using message = 'program_name replaces job_type, job_action and number_of_arguments; give one or the others';
    elsif new.schedule_name is not null and num_nonnulls(new.start_date, new.repeat_interval, new.end_date) > 0 then
        raise invalid_parameter_value using message = 'schedule_name replaces start_date, repeat_interval and end_date; give one or the others';
    elsif new.end_date <= new.start_date then
        raise invalid_parameter_value using message = 'end_date must be after start_date';
    elsif batchwarden.try_convert_to_utf8(new::text) is null then
        raise untranslatable_character using
            message = format('%s %s has a character with no UTF8 form, which serve could not read', new.kind, new.name);
    end if;
    new.action_type := upper(trim(new.action_type));
    new.repeat_interval := nullif(trim(new.repeat_interval), '');
    if new.kind in ('job', 'program') and new.program_name is null then
        call dbms_scheduler.check_action(new);
    end if;
    return new;
end $$;

-- Returns the instant to plan from, so that no slot is skipped or repeated.
create or replace function dbms_scheduler.unaccounted_from(job dbms_scheduler.object) returns timestamptz
language plpgsql stable as $$
begin
    return least(job.plan_from, (select next_run_at from batchwarden.job where job_name = job.name), now());
end $$;

-- Updates a changed job's counters and planning state.
create or replace function dbms_scheduler.track_job() returns trigger
language plpgsql as $$
declare
    v_job dbms_scheduler.object;
begin
    if not new.enabled then
        new.plan_from := null;
    elsif old.enabled is not true then
        v_job := dbms_scheduler.in_full(new);
        if dbms_scheduler.obstacle(v_job) is not null or v_job.end_date < now() then
            raise object_not_in_prerequisite_state using message = format('job %s cannot be enabled: %s', new.name,
                coalesce(dbms_scheduler.obstacle(v_job), 'its end_date has passed; set a later one'));
        end if;
        select clock_timestamp(), now(), null, 0, 0, 0
        into new.since, new.plan_from, new.ended_as, new.run_count, new.failure_count, new.failures_in_a_row;
    elsif (new.start_date, new.zone, new.repeat_interval, new.schedule_name)
          is distinct from (old.start_date, old.zone, old.repeat_interval, old.schedule_name) then
        select clock_timestamp(), coalesce(old.plan_from, now()) into new.since, new.plan_from;
    elsif new.end_date is distinct from old.end_date then
        new.plan_from := dbms_scheduler.unaccounted_from(old);
    end if;
    if new.plan_from is not null or (new.schedule_limit, new.job_priority) is distinct from (old.schedule_limit, old.job_priority) then
        new.revision := hashtextextended(gen_random_uuid()::text, 0);
    end if;
    return new;
end $$;

-- Triggers fire in the order of their names.
create or replace trigger check_object before insert or update on dbms_scheduler.object
for each row execute function dbms_scheduler.check_object();
create or replace trigger track_job before insert or update on dbms_scheduler.object
for each row when (new.kind = 'job') execute function dbms_scheduler.track_job();
