-- Oracle commits in each DBMS_SCHEDULER call, so a block can create a job and wait for it. A procedure cannot tell
-- whether it may commit, so a call in a block is made on the loopback connection, where it commits by itself.

-- Whether a block or a routine, and not the client, called the procedure that called the function whose stack is p_stack.
create or replace function dbms_scheduler.is_nested_call(p_stack text) returns boolean
language sql immutable
return (select count(*) > 2 from regexp_matches(p_stack, 'PL/pgSQL', 'g'));

-- Makes the call through the loopback if it is in a block, and returns whether it did. A transaction that has written
-- keeps its calls: their job would start without its rows, or wait for its locks. DBMS_JOB is transactional in Oracle too.
create or replace function dbms_scheduler.forward_call(p_procedure text, p_arguments jsonb) returns boolean
language plpgsql as $$
declare
    v_stack text;
begin
    get diagnostics v_stack = pg_context;
    if not dbms_scheduler.is_nested_call(v_stack) or pg_current_xact_id_if_assigned() is not null
       or current_setting('transaction_isolation') <> 'read committed' or current_setting('transaction_read_only') = 'on'
       or current_user <> session_user or starts_with(p_arguments ->> 'job_name', 'DBMS_JOB$_')
    then
        return false;
    end if;
    call dbms_scheduler.check_caller();
    -- A mapping for PUBLIC would log in as another owner.
    if batchwarden.log_dblink() is null or not exists (
        select from pg_catalog.pg_user_mappings
        where srvname = 'batchwarden_loopback' and usename = session_user and 'user=' || session_user = any (umoptions))
    then
        return false;
    end if;
    perform batchwarden.execute_autonomous(format('call dbms_scheduler.%I(%s)', p_procedure,
        (select string_agg(format('%I => %L', key, value), ', ') from jsonb_each_text(p_arguments))));
    return true;
end $$;

-- Warns, once in a transaction, if a block has enabled or requested a job that cannot start before the block commits.
create or replace function dbms_scheduler.warn_uncommitted(p_name text) returns void
language plpgsql as $$
declare
    v_stack text;
begin
    get diagnostics v_stack = pg_context;
    if dbms_scheduler.is_nested_call(v_stack) and current_setting('batchwarden.has_warned', true) is distinct from 'true' then
        perform set_config('batchwarden.has_warned', 'true', true);
        raise warning using message = format('job %s cannot start until this transaction commits; commit before waiting for it', p_name),
            hint = 'With `batchwarden loopback`, a call commits by itself if its transaction has not written.';
    end if;
end $$;
