-- DBMS_SCHEDULER's stored objects, and the statement that a job executes.
--
-- A job's action runs with the privileges of its owner's login role, so only that role may write it. The table's row
-- security policy enforces that, and the procedures run as their caller. The table is outside the schema batchwarden,
-- all of whose tables a runtime role may write.

-- The login role. Null in a SECURITY DEFINER function, whose owner must not create a job that runs as its caller.
create or replace function dbms_scheduler.login() returns regrole
language sql stable
return case when current_user::text in (session_user::text, current_setting('role'))
            then to_regrole(quote_ident(session_user)) end;

-- Returns job with the attributes that it inherits from its program and its schedule.
create or replace function dbms_scheduler.in_full(job dbms_scheduler.object) returns dbms_scheduler.object
language plpgsql stable as $$
begin
    if job.program_name is not null then
        select p.action_type, p.action, coalesce(p.number_of_arguments, 0), p.argument_names,
               p.argument_values || job.argument_values, p.search_path
        into job.action_type, job.action, job.number_of_arguments, job.argument_names, job.argument_values, job.search_path
        from dbms_scheduler.object as p where (p.owner, p.name, p.kind) = (job.owner, job.program_name, 'program');
    end if;
    if job.schedule_name is not null then
        select s.start_date, s.repeat_interval, s.end_date, s.zone
        into job.start_date, job.repeat_interval, job.end_date, job.zone
        from dbms_scheduler.object as s where (s.owner, s.name, s.kind) = (job.owner, job.schedule_name, 'schedule');
    end if;
    return job;
end $$;

-- Returns the reason why job, a result of in_full, cannot run, or null if it can.
create or replace function dbms_scheduler.obstacle(job dbms_scheduler.object) returns text
language sql stable
return case
    when job.action is null then format('its program %s does not exist; create it', job.program_name)
    when job.zone is null then format('its schedule %s does not exist; create it', job.schedule_name)
    else (select format('argument %s has no value; call set_job_argument_value', place)
          from generate_series(1, job.number_of_arguments) as place
          where not job.argument_values ? place::text limit 1)
end;

-- Returns the action of job, a result of in_full. That of a STORED_PROCEDURE becomes a call with its arguments.
create or replace function dbms_scheduler.format_action(job dbms_scheduler.object) returns text
language plpgsql stable as $$
begin
    if job.action_type = 'PLSQL_BLOCK' then
        return job.action;
    end if;
    return format('call %s(%s);',
        (select string_agg(quote_ident(part), '.') from unnest(parse_ident(job.action)) as part),
        (select string_agg(quote_nullable(job.argument_values ->> index::text), ', ' order by index)
         from generate_series(1, job.number_of_arguments) as index));
end $$;

-- Returns the reason why job, a result of in_full, cannot start, or null if it can.
create or replace function dbms_scheduler.find_start_error(job dbms_scheduler.object) returns text
language sql stable
return coalesce(dbms_scheduler.obstacle(job), (
    select format('its program %s is disabled; enable it', p.name) from dbms_scheduler.object as p
    where (p.owner, p.name) = (job.owner, job.program_name) and not p.enabled));

-- Whether p_statement is one that PostgreSQL refuses inside a block.
create or replace function dbms_scheduler.is_top_level_only(p_statement text) returns boolean
language sql immutable
return p_statement ~* $re$(?x) ^( vacuum\M | cluster\s*; | alter\s+system\M | (create|drop)\s+(database|tablespace)\M
    | reindex\s*(\([^)]*\)\s*)?(schema|database|system)\M | reindex\M.*\mconcurrently\M
    | (create\s+(unique\s+)?|drop\s+)index\s+concurrently\M | alter\s+table\M.*\mdetach\s+partition\M.*\mconcurrently\s*; )$re$;

-- Returns the SQL statements that run p_action: one DO block, unless it has a statement that a block cannot contain.
-- Then, if no variable, RETURN or exception handler spans that statement, it runs between the blocks before and after it.
create or replace function dbms_scheduler.split_action(p_action text) returns text[]
language sql stable
begin atomic
    with parsed as materialized (
        select *, dbms_scheduler.is_top_level_only(fragment) as is_separate from dbms_scheduler.parse_action(p_action) with ordinality
    ), layout as (
        select coalesce(bool_or(is_separate) and max(depth) filter (where is_separate) <= 1 and not bool_or(
                            keyword = 'return' or depth = 0 and keyword in ('declare', '<')), false)
               and case max(depth) filter (where is_separate)
                   when 0 then true
                   -- The statement must be directly in a block that is the whole action.
                   else array_agg(keyword order by ordinality) filter (where depth = 0 and keyword is not null) = '{begin, end}'
                        and not bool_or(depth = 1 and keyword = 'exception') end as is_split,
               max(depth) filter (where is_separate) as split_depth
        from parsed
    ), grouped as (
        select fragment, keyword, ordinality, is_split and is_separate as is_separate,
               count(*) filter (where is_split and is_separate) over (order by ordinality) as group_index
        from parsed, layout where not is_split or depth >= split_depth
    ), statement as (
        -- The action begins on the block's first line, so that errors give its own line numbers.
        select case when is_separate then min(fragment)
                    else format('do %L', format(e'begin %s\nend', string_agg(fragment, '' order by ordinality))) end as text,
               min(ordinality) as ordinality
        from grouped group by group_index, is_separate having count(keyword) > 0
    )
    select array_agg(text order by ordinality) from statement;
end;

-- Returns the statements for job, a result of in_full. If job cannot run, they raise the reason, so the run fails.
create or replace function dbms_scheduler.list_statements(job dbms_scheduler.object) returns text[]
language plpgsql stable set search_path = pg_catalog as $$
declare
    v_error_message text := dbms_scheduler.find_start_error(job);
    v_action text;
begin
    if v_error_message is null then
        v_action := dbms_scheduler.format_action(job);
        perform set_config('search_path', job.search_path, true);
        -- Only outside a block can a constant be the argument of an INOUT parameter.
        if job.action_type = 'STORED_PROCEDURE' and dbms_scheduler.convert_action(v_action) like 'call %' then
            return array[dbms_scheduler.convert_action(v_action)];
        end if;
    end if;
    return coalesce(dbms_scheduler.split_action(v_action), array[format('do %L', format(
        'begin raise object_not_in_prerequisite_state using message = %L; end',
        coalesce(v_error_message, 'its action has no statement')))]);
end $$;

-- Returns the result of list_statements as one string.
create or replace function dbms_scheduler.statement(job dbms_scheduler.object) returns text
language sql stable
return array_to_string(dbms_scheduler.list_statements(job), e';\n');
