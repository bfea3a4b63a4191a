-- Finds, without running it, an action that cannot run. `serve` calls these functions as the jobs' owner.
--
-- The alert is a FAILED row in batchwarden.run whose cause is 'validation', so a job has at most one. The row is
-- deleted when the action is valid again, or the job is disabled or dropped.

-- Returns the error that the server reports when it analyzes p_statement, which must have no effect.
create or replace function dbms_scheduler.analyze_statement(p_statement text, out code text, out message text)
language plpgsql set lock_timeout = '1s' set check_function_bodies = on set client_min_messages = error as $$
begin
    set local transaction_read_only = on;
    execute p_statement;
    raise sqlstate 'BWV00';
exception when sqlstate 'BWV00' or lock_not_available then
    null;
when others then
    code := sqlstate;
    message := sqlerrm;
end $$;

-- Returns the error in the names, types or privileges of p_query. Any other error is ignored: the planner evaluates
-- stable functions, which may need a run's settings.
create or replace function dbms_scheduler.analyze_query(p_query text, out code text, out message text)
language sql
begin atomic
    select code, message from dbms_scheduler.analyze_statement('explain ' || p_query)
    where code = '3F000' or code like '42%' and code <> '42704';
end;

-- Returns the reason why a call cannot run, or null. p_invocation and p_routines are those of parse_action.
create or replace function dbms_scheduler.find_call_error(p_invocation text, p_routines oid[], p_has_variables boolean)
returns text
language plpgsql as $$
declare
    v_error record;
begin
    if p_routines = '{}' then
        return format('procedure %s does not exist', substring(p_invocation from '^(?:"[^"]*"|[^("])*'));
    elsif not exists (select from pg_catalog.pg_proc where oid = any (p_routines) and (prokind = 'p' or prorettype = 'void'::regtype)) then
        return format('%s is a function; write PERFORM before it', p_routines[1]::regproc);
    elsif not exists (select from pg_catalog.pg_proc where oid = any (p_routines)
                      and has_function_privilege(oid, 'execute') and has_schema_privilege(pronamespace, 'usage')) then
        return format('permission denied for procedure %s', p_routines[1]::regproc);
    elsif exists (select from pg_catalog.pg_proc where oid = any (p_routines) and prokind = 'p' and 'o' = any (proargmodes)) then
        -- CALL counts OUT parameters among the arguments, and SELECT does not.
        return null;
    end if;
    -- CALL cannot be explained. SELECT resolves the same overload, and then reports that it is a procedure.
    select * into v_error from dbms_scheduler.analyze_query(format('select %s where false', p_invocation));
    if v_error.code = '42809' or p_has_variables and v_error.code in ('42703', '42P01') then
        return null;
    end if;
    return v_error.message;
end $$;

-- Returns an error if p_converted_action still reads SYSDATE or SYSTIMESTAMP, and no variable, alias or column has that name.
create or replace function dbms_scheduler.find_sysdate_error(p_converted_action text) returns text
language sql stable
begin atomic
    with token as (
        select lower(value) as word, lower(lag(value, 1, ';') over source_order) as previous_word,
               lead(value, 1, ';') over source_order as next_word
        from dbms_scheduler.split_tokens(p_converted_action) with ordinality as t (value, ordinality)
        where not dbms_scheduler.is_blank(value) window source_order as (order by ordinality)
    )
    select format('%s is converted only in the arguments of a procedure call; write localtimestamp or now()', word)
    from token where word in ('sysdate', 'systimestamp') and previous_word <> '.' and next_word <> '(' group by word
    having not bool_or(previous_word in ('declare', ';', 'as') or next_word = '=' and previous_word in ('(', ','))
       and not exists (select from pg_catalog.pg_attribute where attname = word::name)
    limit 1;
end;

-- Returns an error if p_action has a COMMIT or ROLLBACK in a block with an exception handler, which PL/pgSQL rejects.
create or replace function dbms_scheduler.find_commit_error(p_action text) returns text
language plpgsql as $$
declare
    v_token record;
    -- For each enclosing BEGIN or CASE, the position of its first token.
    v_starts bigint[] := '{}';
    v_commit_position bigint;
begin
    for v_token in
        select ordinality, lower(value) as word, lower(lag(value, 1, ';') over source_order) as previous_word,
               lower(lead(value, 1, ';') over source_order) as next_word
        from dbms_scheduler.split_tokens(p_action) with ordinality as t (value, ordinality)
        where not dbms_scheduler.is_blank(value) window source_order as (order by ordinality) order by ordinality
    loop
        if v_token.word in ('begin', 'case') and v_token.previous_word not in ('end', '.', 'as') then
            v_starts := v_token.ordinality || v_starts;
        elsif v_token.word = 'end' and v_token.next_word not in ('if', 'loop') then
            v_starts := v_starts[2:];
        elsif v_token.word in ('commit', 'rollback') and v_token.next_word = ';'
            and v_token.previous_word in (';', 'begin', 'then', 'else', 'loop')
        then
            v_commit_position := v_token.ordinality;
        elsif (v_token.word, v_token.next_word) = ('exception', 'when') and v_commit_position > v_starts[1] then
            return 'a block with an exception handler cannot COMMIT or ROLLBACK; remove that statement, or move it after the block';
        end if;
    end loop;
    return null;
end $$;

-- Returns the reason why job, a result of in_full, cannot run, or null if none is found.
create or replace function dbms_scheduler.find_action_error(job dbms_scheduler.object) returns text
language plpgsql set search_path = pg_catalog as $$
declare
    v_message text := dbms_scheduler.find_start_error(job);
    v_action text;
    v_statement record;
    v_statements text[];
    v_has_variables boolean;
    v_is_schema_unchanged boolean := true;
begin
    if v_message is not null then
        return v_message;
    end if;
    v_action := dbms_scheduler.format_action(job);
    perform set_config('search_path', job.search_path, true);
    -- DO compiles the whole block before it executes RETURN.
    v_message := (dbms_scheduler.analyze_statement(
        format('do %L', format('begin return; %s end', dbms_scheduler.convert_action(v_action))))).message;
    v_has_variables := exists (select from dbms_scheduler.split_tokens(v_action) as token
                               where lower(token) in ('declare', 'for', 'foreach', 'found', 'sqlerrm', 'sqlstate'));
    for v_statement in select * from dbms_scheduler.parse_action(v_action) where keyword is not null loop
        -- After one of these statements, a name may denote an object that does not exist yet.
        exit when v_message is not null or v_statement.keyword in ('create', 'alter', 'do', 'execute', 'import', 'set', 'reset')
            or v_statement.fragment ~* 'set_config';
        if v_statement.keyword = 'call' and v_statement.invocation is not null then
            v_message := dbms_scheduler.find_call_error(v_statement.invocation, v_statement.routines, v_has_variables);
        elsif v_statement.keyword = 'select' and v_statement.fragment !~* $re$\minto\M$re$ then
            v_message := 'a SELECT has no INTO clause; write PERFORM for SELECT';
        elsif v_statement.keyword in ('insert', 'update', 'delete', 'merge', 'perform') and v_is_schema_unchanged and not v_has_variables then
            v_message := (dbms_scheduler.analyze_query(regexp_replace(v_statement.fragment, '^perform', 'select', 'i'))).message;
        end if;
        -- A routine may create a temporary table, and a condition may test whether a table exists.
        v_is_schema_unchanged := v_is_schema_unchanged and v_statement.keyword in ('begin', 'insert', 'update', 'delete', 'merge', 'commit');
    end loop;
    v_statements := dbms_scheduler.split_action(v_action);
    if v_statements is null then
        return 'it has no statement';
    elsif v_message is null and cardinality(v_statements) = 1 and v_statements[1] like 'do %' then
        select format('%s cannot run in a block that has variables, conditions, RETURN or an exception handler', fragment)
        into v_message from dbms_scheduler.parse_action(v_action) where dbms_scheduler.is_top_level_only(fragment);
    end if;
    v_action := dbms_scheduler.convert_action(v_action);
    return coalesce(v_message, dbms_scheduler.find_sysdate_error(v_action), dbms_scheduler.find_commit_error(v_action));
end $$;

-- Returns the caller's enabled jobs, each with a number that changes when its action needs validation. It leaves out
-- a valid job that is about to start, whose own run reports any error.
create or replace function dbms_scheduler.list_action_versions() returns table (job_name text, version bigint)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    v_catalog_version bigint := (
        select coalesce(sum(hashtext(xmin::text || ctid::text)), 0) from pg_proc
        where oid >= 16384 and not pg_is_other_temp_schema(pronamespace));
begin
    return query
    select o.name, hashtextextended(concat_ws(
        ' ', o.since, o.action_type, o.action, o.number_of_arguments, o.argument_values, p.xmin, v_catalog_version,
        -- Tables, types and privileges change too often to track, so an invalid action is validated every five seconds,
        -- and a valid one every ten minutes.
        floor((date_part('epoch', now()) + hashtext(o.name)) / case when r.run_id is null then 600 else 5 end)), 0)
    from dbms_scheduler.object as o
    join batchwarden.job as j on j.job_name = o.name
    left join dbms_scheduler.object as p on (p.owner, p.name) = (o.owner, o.program_name)
    left join batchwarden.run as r on (r.job_name, r.scope, r.cause) = (o.name, '', 'validation')
    where o.owner = dbms_scheduler.login() and o.kind = 'job' and o.enabled
      and (r.run_id is not null or j.next_run_at > now() + interval '3 seconds');
end $$;

-- Opens, updates or clears the alert for a job's action. False if an open transaction is changing the job.
create or replace function dbms_scheduler.validate_action(p_name text, p_host text) returns boolean
language plpgsql as $$
declare
    v_job dbms_scheduler.object;
    v_message text;
begin
    select * into v_job from dbms_scheduler.object where (owner, name, kind) = (dbms_scheduler.login(), p_name, 'job') and enabled;
    if not found then
        return false;
    end if;
    v_message := left('its action cannot run: ' || dbms_scheduler.find_action_error(dbms_scheduler.in_full(v_job)), 1000);
    if v_message is not distinct from (
        select error_message from batchwarden.run where (job_name, scope, cause) = (p_name, '', 'validation'))
    then
        return true;
    end if;
    perform from dbms_scheduler.object as o
    where (owner, name) = (v_job.owner, p_name) and o is not distinct from v_job for update skip locked;
    if not found then
        return false;
    end if;
    delete from batchwarden.run where (job_name, scope, cause) = (p_name, '', 'validation');
    insert into batchwarden.run (job_name, cause, correlation_id, status, started_at, ended_at, error_message, host)
    select p_name, 'validation', gen_random_uuid(), 'FAILED', now(), now(), v_message, p_host where v_message is not null;
    return true;
end $$;
