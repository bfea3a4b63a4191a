-- The procedures of Oracle's DBMS_SCHEDULER. Numbers are numeric, as converted code has them.

-- Normalizes a name's case and quoting as Oracle does.
create or replace function dbms_scheduler.folded(given text) returns text
language plpgsql stable strict as $$
declare
    v_parts text[] := regexp_match(given, $re$^\s*(?:("[^"]+"|[^\s".,]+)\.)?(?:"([^"]+)"|([^\s".,]+))\s*\Z$re$);
begin
    if v_parts is null then
        raise invalid_name using message = format('%L is not a name; put one with spaces or dots in double quotes', given);
    elsif lower(btrim(v_parts[1], '"')) <> lower(session_user) then
        raise insufficient_privilege using
            message = format('%s is not an object of %I; log in as its owner, or leave out the prefix', given, session_user);
    end if;
    return coalesce(v_parts[2], upper(v_parts[3]));
end $$;

-- Like folded, but ignores a prefix: in Oracle every job class belongs to SYS.
create or replace function dbms_scheduler.fold_class_name(p_name text) returns text
language sql stable
return dbms_scheduler.folded(regexp_replace(nullif(p_name, ''), $re$^\s*("[^"]+"|[^\s".,]+)\.$re$, ''));

create or replace function dbms_scheduler.listed(names text) returns setof text
language sql immutable
begin atomic
    select item[1] from regexp_matches(coalesce(nullif(names, ''), ' '), '(?:"[^"]*"|[^,])+', 'g') as item;
end;

-- Formats value as text that parses to the same value in any session.
create or replace function dbms_scheduler.text_of(value anycompatible) returns text
language plpgsql stable set datestyle = 'ISO' set intervalstyle = 'postgres' set extra_float_digits = 1 as $$
begin
    return value::text;
end $$;

create or replace procedure dbms_scheduler.check_caller()
language plpgsql as $$
begin
    if dbms_scheduler.login() is null then
        raise insufficient_privilege using message = 'dbms_scheduler cannot be called with a definer''s rights',
            hint = 'A job runs as the login that made it. Make the calling routine SECURITY INVOKER.';
    elsif not has_schema_privilege('batchwarden', 'usage') then
        raise insufficient_privilege using message = format('%I may not use the scheduler', current_user),
            hint = format('Run: batchwarden migrate --runtime-role %I', current_user);
    elsif not has_table_privilege('batchwarden.job', 'insert') then
        raise insufficient_privilege using message = format('%I may only read jobs', current_user),
            hint = format('Run: batchwarden migrate --runtime-role %I', current_user);
    end if;
end $$;

-- Returns the caller's object with this name, of any kind if of_kind is null, and locks it until the commit.
create or replace function dbms_scheduler.own(given text, of_kind text default null) returns dbms_scheduler.object
language plpgsql as $$
declare
    v_name text := dbms_scheduler.folded(given);
    v_object dbms_scheduler.object;
begin
    call dbms_scheduler.check_caller();
    select * into v_object from dbms_scheduler.object
    where owner = dbms_scheduler.login() and name = v_name and kind = coalesce(of_kind, kind) for update;
    if not found then
        raise undefined_object using
            message = format('%I has no %s %s', session_user, coalesce(of_kind, 'job, program or schedule'), v_name);
    end if;
    return v_object;
end $$;

-- Checks that the caller can create an object with this name, and returns the normalized name.
create or replace function dbms_scheduler.new_name(given text) returns text
language plpgsql as $$
declare
    v_name text := dbms_scheduler.folded(coalesce(given, ''));
begin
    call dbms_scheduler.check_caller();
    if exists (select from dbms_scheduler.object where owner = dbms_scheduler.login() and name = v_name) then
        raise duplicate_object using message = format('%s already exists; drop it first, or choose another name', v_name);
    end if;
    return v_name;
end $$;

-- The values of the attribute logging_level.
create or replace function dbms_scheduler.logging_off() returns integer language sql immutable parallel safe return 32;
create or replace function dbms_scheduler.logging_runs() returns integer language sql immutable parallel safe return 64;
create or replace function dbms_scheduler.logging_failed_runs() returns integer language sql immutable parallel safe return 128;
create or replace function dbms_scheduler.logging_full() returns integer language sql immutable parallel safe return 256;

create or replace function dbms_scheduler.generate_job_name(prefix text default 'JOB$_') returns text
language plpgsql as $$
begin
    call dbms_scheduler.check_caller();
    if prefix ~ '[0-9]"?$' then
        raise invalid_name using message = format('the prefix %s ends in a digit, so two generated names could be equal', prefix);
    elsif prefix like '"%"' then
        return left(prefix, -1) || nextval('dbms_scheduler.job_name_suffix') || '"';
    end if;
    return concat(upper(prefix), nextval('dbms_scheduler.job_name_suffix'));
end $$;

-- start_date is polymorphic so that a literal arrives as text: a timestamptz has lost its region.
create or replace procedure dbms_scheduler.create_job(
    job_name text, job_type text default null, job_action text default null, number_of_arguments numeric default 0,
    start_date anycompatible default null::text, repeat_interval text default null, end_date timestamptz default null,
    job_class text default null, enabled boolean default false, auto_drop boolean default true,
    comments text default null, program_name text default null, schedule_name text default null,
    job_style text default null, credential_name text default null, destination_name text default null)
language plpgsql as $$
declare
    v_start record := dbms_scheduler.parse_start_date(nullif(dbms_scheduler.text_of(start_date), ''));
begin
    if credential_name <> '' or destination_name <> '' then
        raise feature_not_supported using
            message = 'credential_name and destination_name are not supported: a job runs in this database, as its owner';
    end if;
    if dbms_scheduler.forward_call('create_job', jsonb_build_object(
        'job_name', job_name, 'job_type', job_type, 'job_action', job_action,
        'number_of_arguments', number_of_arguments, 'start_date', dbms_scheduler.text_of(start_date),
        'repeat_interval', repeat_interval, 'end_date', end_date, 'job_class', job_class, 'enabled', enabled,
        'auto_drop', auto_drop, 'comments', comments, 'program_name', program_name, 'schedule_name', schedule_name))
    then
        return;
    end if;
    insert into dbms_scheduler.object (
        name, kind, action_type, action, number_of_arguments, start_date, zone, time_zone, repeat_interval, end_date,
        job_class, enabled, auto_drop, comments, program_name, schedule_name)
    values (
        dbms_scheduler.new_name(job_name), 'job', job_type, job_action, coalesce(number_of_arguments, 0), v_start.instant,
        coalesce(v_start.zone, dbms_scheduler.session_zone()), coalesce(v_start.time_zone, current_setting('TimeZone')),
        repeat_interval, end_date, dbms_scheduler.fold_class_name(job_class), enabled, auto_drop, comments,
        case when program_name <> '' then (dbms_scheduler.own(program_name, 'program')).name end,
        case when schedule_name <> '' then (dbms_scheduler.own(schedule_name, 'schedule')).name end);
    if enabled and coalesce(v_start.instant, now()) < now() + interval '1 hour' then
        perform dbms_scheduler.warn_uncommitted(job_name);
    end if;
end $$;

create or replace procedure dbms_scheduler.create_program(
    program_name text, program_type text, program_action text, number_of_arguments numeric default 0,
    enabled boolean default false, comments text default null)
language plpgsql as $$
begin
    if dbms_scheduler.forward_call('create_program', jsonb_build_object(
        'program_name', program_name, 'program_type', program_type, 'program_action', program_action,
        'number_of_arguments', number_of_arguments, 'enabled', enabled, 'comments', comments))
    then
        return;
    end if;
    insert into dbms_scheduler.object (name, kind, action_type, action, number_of_arguments, enabled, comments)
    values (dbms_scheduler.new_name(program_name), 'program', program_type, program_action,
            coalesce(number_of_arguments, 0), enabled, comments);
end $$;

create or replace procedure dbms_scheduler.create_schedule(
    schedule_name text, start_date anycompatible default null::text, repeat_interval text default null,
    end_date timestamptz default null, comments text default null)
language plpgsql as $$
declare
    v_start record := dbms_scheduler.parse_start_date(nullif(dbms_scheduler.text_of(start_date), ''));
begin
    if dbms_scheduler.forward_call('create_schedule', jsonb_build_object(
        'schedule_name', schedule_name, 'start_date', dbms_scheduler.text_of(start_date),
        'repeat_interval', repeat_interval, 'end_date', end_date, 'comments', comments))
    then
        return;
    end if;
    insert into dbms_scheduler.object (name, kind, start_date, zone, repeat_interval, end_date, comments)
    values (dbms_scheduler.new_name(schedule_name), 'schedule', v_start.instant,
            coalesce(v_start.zone, dbms_scheduler.session_zone()), repeat_interval, end_date, comments);
end $$;

-- A class only labels jobs: Oracle's resource groups, services and logging levels have no counterpart.
create or replace procedure dbms_scheduler.create_job_class(
    job_class_name text, resource_consumer_group text default null, service text default null,
    logging_level numeric default null, log_history numeric default null, comments text default null)
language plpgsql as $$
begin
    if dbms_scheduler.forward_call('create_job_class', jsonb_build_object(
        'job_class_name', job_class_name, 'comments', comments))
    then
        return;
    end if;
    insert into dbms_scheduler.object (name, kind, comments)
    values (dbms_scheduler.new_name(format('"%s"', dbms_scheduler.fold_class_name(job_class_name))), 'job class', comments);
end $$;

-- The key in argument_values for a position.
create or replace function dbms_scheduler.argument_key(target dbms_scheduler.object, place numeric) returns text
language plpgsql stable as $$
declare
    v_argument_count integer := (dbms_scheduler.in_full(target)).number_of_arguments;
begin
    if (place between 1 and v_argument_count and place = trunc(place)) is not true then
        raise invalid_parameter_value using
            message = format('%s %s has no argument %s; its number_of_arguments is %s', target.kind, target.name, place, v_argument_count);
    end if;
    return place::integer;
end $$;

-- Null is a valid default, so a sentinel represents the absence of one.
create or replace procedure dbms_scheduler.define_program_argument(
    program_name text, argument_position numeric, argument_name text default null, argument_type text default null,
    default_value anycompatible default '(no default)'::text, out_argument boolean default false)
language plpgsql as $$
declare
    v_program dbms_scheduler.object;
    v_key text;
    v_name text := dbms_scheduler.folded(nullif(argument_name, ''));
    v_default text := dbms_scheduler.text_of(default_value);
begin
    if out_argument then
        raise feature_not_supported using message = 'out_argument must be false';
    end if;
    if dbms_scheduler.forward_call('define_program_argument', jsonb_build_object(
        'program_name', program_name, 'argument_position', argument_position, 'argument_name', argument_name,
        'default_value', dbms_scheduler.text_of(default_value)))
    then
        return;
    end if;
    v_program := dbms_scheduler.own(program_name, 'program');
    v_key := dbms_scheduler.argument_key(v_program, argument_position);
    if exists (select from jsonb_each_text(v_program.argument_names - v_key) where value = v_name) then
        raise duplicate_object using message = format('program %s has another argument named %s', v_program.name, v_name);
    end if;
    update dbms_scheduler.object
    set argument_names = argument_names || jsonb_build_object(v_key, v_name),
        argument_values = case when v_default = '(no default)' then argument_values - v_key
                               else argument_values || jsonb_build_object(v_key, v_default) end
    where (owner, name) = (v_program.owner, v_program.name);
end $$;

create or replace procedure dbms_scheduler.set_job_argument_value(
    job_name text, argument_position numeric, argument_value anycompatible)
language plpgsql as $$
declare
    v_job dbms_scheduler.object;
begin
    if dbms_scheduler.forward_call('set_job_argument_value', jsonb_build_object(
        'job_name', job_name, 'argument_position', argument_position,
        'argument_value', dbms_scheduler.text_of(argument_value)))
    then
        return;
    end if;
    v_job := dbms_scheduler.own(job_name, 'job');
    update dbms_scheduler.object
    set argument_values = argument_values || jsonb_build_object(
        dbms_scheduler.argument_key(v_job, argument_position), dbms_scheduler.text_of(argument_value))
    where (owner, name) = (v_job.owner, v_job.name);
end $$;

create or replace procedure dbms_scheduler.set_job_argument_value(
    job_name text, argument_name text, argument_value anycompatible)
language plpgsql as $$
declare
    v_job dbms_scheduler.object;
    v_position integer;
begin
    if dbms_scheduler.forward_call('set_job_argument_value', jsonb_build_object(
        'job_name', job_name, 'argument_name', argument_name, 'argument_value', dbms_scheduler.text_of(argument_value)))
    then
        return;
    end if;
    v_job := dbms_scheduler.in_full(dbms_scheduler.own(job_name, 'job'));
    v_position := (select key from jsonb_each_text(v_job.argument_names) where value = dbms_scheduler.folded(argument_name));
    if v_position is null then
        raise invalid_parameter_value using message = format('job %s has no argument named %s', v_job.name, argument_name),
            hint = 'Give its position. Names come from define_program_argument.';
    end if;
    call dbms_scheduler.set_job_argument_value(job_name, v_position, argument_value);
end $$;
