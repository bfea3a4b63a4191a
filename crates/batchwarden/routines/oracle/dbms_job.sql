-- Oracle's DBMS_JOB. Job number N is the dbms_scheduler job DBMS_JOB$_N, whose start_date is its next_date.
--
-- The script is one block so that it can leave another product's schema dbms_job, such as pg_dbms_job's, unchanged.
do $package$
declare
    v_number_type text;
begin
if to_regnamespace('dbms_job') is not null and not exists (
    select from pg_class where relnamespace = to_regnamespace('dbms_job') and relname = 'batchwarden_job_number')
then
    raise warning 'dbms_job is not installed, because a schema of that name exists; drop it, and run migrate --oracle';
    return;
end if;

create schema if not exists dbms_job;
create sequence if not exists dbms_job.batchwarden_job_number as integer cycle;
grant usage on schema dbms_job to public;
grant usage on sequence dbms_job.batchwarden_job_number to public;

-- Job numbers are double precision, the one type to which every numeric type converts implicitly.
create or replace function dbms_job.to_job_name(job double precision) returns text
language plpgsql immutable as $$
begin
    if (job between 1 and 2147483647 and job = trunc(job)) is not true then
        raise invalid_parameter_value using
            message = format('job must be an integer between 1 and 2147483647, got %s', coalesce(job::text, 'null'));
    end if;
    return 'DBMS_JOB$_' || job::integer;
end $$;

create or replace function dbms_job.to_job_number(job_name text) returns bigint
language sql immutable
return substring(job_name from '^DBMS_JOB[$]_([1-9][0-9]{0,9})$')::bigint;

-- Returns the caller's job, and locks it until the commit.
create or replace function dbms_job.lock_job(job double precision) returns dbms_scheduler.object
language plpgsql as $$
begin
    return dbms_scheduler.own(dbms_job.to_job_name(job), 'job');
end $$;

-- A next_date that has passed becomes the next whole second, which no run has used as its slot. One after the
-- supported years, such as Oracle's 4000-01-01 for "never", becomes the last supported day.
create or replace function dbms_job.to_start_date(next_date timestamptz) returns timestamptz
language plpgsql as $$
begin
    if next_date is null then
        raise null_value_not_allowed using message = 'next_date must not be null; to suspend a job, call dbms_job.broken';
    end if;
    return date_trunc('second', least(greatest(next_date, clock_timestamp() + interval '1 second'), '2299-12-29Z'));
end $$;

-- Returns null for a job that runs once. Only `serve` parses the expression.
create or replace function dbms_job.to_repeat_interval(expression text) returns text
language plpgsql immutable as $$
begin
    if expression ~* '^[[:space:]]*(null)?[[:space:]]*$' then
        return null;
    elsif expression !~* 'sysdate|timestamp|current_date|now' then
        raise invalid_parameter_value using
            message = format('interval must be null or a date expression such as sysdate + 1, got %L', left(expression, 100)),
            hint = 'For a calendar expression, call dbms_scheduler.create_job.';
    end if;
    return expression;
end $$;

create or replace function dbms_job.to_action(what text) returns text
language plpgsql immutable as $$
begin
    if (what ~ '[^[:space:]]') is not true then
        raise invalid_parameter_value using message = 'what must not be null or empty';
    end if;
    return what;
end $$;

create or replace procedure dbms_job.isubmit(
    job double precision, what text, next_date timestamptz, "interval" text default 'null', no_parse boolean default false)
language plpgsql as $$
begin
    insert into dbms_scheduler.object (name, kind, action_type, action, start_date, repeat_interval, enabled)
    values (dbms_scheduler.new_name(dbms_job.to_job_name(job)), 'job', 'PLSQL_BLOCK', dbms_job.to_action(what),
            dbms_job.to_start_date(next_date), dbms_job.to_repeat_interval("interval"), true);
end $$;

-- Pruning keeps every job's row and latest run, and each submit uses a new name, so removed jobs are deleted here.
create or replace procedure dbms_job.purge_removed_jobs()
language plpgsql as $$
begin
    with expired as (
        select job_name from batchwarden.job as j
        where source = 'sql' and dbms_job.to_job_number(job_name) is not null and retired_at < now() - interval '30 days'
          and not exists (
              select from batchwarden.run as r
              where r.job_name = j.job_name and r.status not in ('SUCCESS', 'SKIPPED')
                and (r.status = 'RUNNING' or r.ended_at > now() - interval '180 days'))
        limit 1000 for update skip locked
    ), deleted_job as (
        delete from batchwarden.job where job_name in (select job_name from expired)
    )
    delete from batchwarden.run where job_name in (select job_name from expired);
end $$;

-- Returns a number that no job has. isubmit may have used the sequence's next value.
create or replace function dbms_job.allocate_job_number() returns integer
language plpgsql as $$
declare
    v_number integer;
begin
    call dbms_scheduler.check_caller();
    loop
        v_number := nextval('dbms_job.batchwarden_job_number');
        if v_number % 100 = 0 then
            call dbms_job.purge_removed_jobs();
        end if;
        if not exists (select from batchwarden.job where job_name = dbms_job.to_job_name(v_number)) then
            return v_number;
        end if;
    end loop;
end $$;

-- PL/pgSQL requires the variable for an INOUT parameter to have exactly the parameter's type.
foreach v_number_type in array '{integer, bigint, numeric, double precision}'::text[] loop
    execute format($submit$
        create or replace procedure dbms_job.submit(
            inout job %s, what text, next_date timestamptz default now(), "interval" text default 'null',
            no_parse boolean default false, instance double precision default 0, force boolean default false)
        language plpgsql as $$
        begin
            job := dbms_job.allocate_job_number();
            call dbms_job.isubmit(job, what, next_date, "interval", no_parse);
        end $$
    $submit$, v_number_type);
end loop;

create or replace procedure dbms_job.remove(job double precision)
language plpgsql as $$
declare
    v_job dbms_scheduler.object := dbms_job.lock_job(job);
begin
    delete from dbms_scheduler.object where (owner, name) = (v_job.owner, v_job.name);
end $$;

-- A null leaves its attribute unchanged.
create or replace procedure dbms_job.change(
    job double precision, what text, next_date timestamptz, "interval" text,
    instance double precision default null, force boolean default false)
language plpgsql as $$
declare
    v_job dbms_scheduler.object := dbms_job.lock_job(job);
begin
    if what is not null then
        update dbms_scheduler.object set action = dbms_job.to_action(what), search_path = default
        where (owner, name) = (v_job.owner, v_job.name);
    end if;
    if "interval" is not null then
        v_job.repeat_interval := dbms_job.to_repeat_interval("interval");
        -- The new interval applies from the pending slot on.
        next_date := coalesce(next_date, (select next_run_at from batchwarden.job where job_name = v_job.name));
        if next_date is null and v_job.repeat_interval is null and v_job.start_date < date_trunc('second', v_job.plan_from) then
            raise object_not_in_prerequisite_state using
                message = format('serve has not computed the next_date of job %s yet; pass next_date to dbms_job.change', job);
        end if;
    end if;
    if next_date is not null then
        v_job.start_date := dbms_job.to_start_date(next_date);
    end if;
    update dbms_scheduler.object set start_date = v_job.start_date, repeat_interval = v_job.repeat_interval
    where (owner, name) = (v_job.owner, v_job.name);
end $$;

create or replace procedure dbms_job.what(job double precision, what text)
language plpgsql as $$
begin
    call dbms_job.change(job, dbms_job.to_action(what), null, null);
end $$;

create or replace procedure dbms_job.next_date(job double precision, next_date timestamptz)
language plpgsql as $$
begin
    call dbms_job.change(job, null, dbms_job.to_start_date(next_date), null);
end $$;

create or replace procedure dbms_job."interval"(job double precision, "interval" text)
language plpgsql as $$
begin
    call dbms_job.change(job, null, null, coalesce("interval", 'null'));
end $$;

create or replace procedure dbms_job.broken(job double precision, broken boolean, next_date timestamptz default now())
language plpgsql as $$
declare
    v_job dbms_scheduler.object := dbms_job.lock_job(job);
begin
    if broken is null then
        raise null_value_not_allowed using message = 'broken must be true or false, got null';
    end if;
    update dbms_scheduler.object set enabled = not broken, start_date = dbms_job.to_start_date(coalesce(next_date, now()))
    where (owner, name) = (v_job.owner, v_job.name);
end $$;

-- As after a scheduled run, success removes a job without an interval, and computes the next_date of any other.
create or replace procedure dbms_job.run(job double precision, force boolean default false)
language plpgsql as $$
declare
    v_name text := dbms_job.to_job_name(job);
    v_started_at timestamptz := date_trunc('second', clock_timestamp());
    v_job dbms_scheduler.object;
begin
    call dbms_scheduler.run_job(v_name);
    -- Disabling and enabling resets the failure count, and discards a due slot, whose work this run has done.
    update dbms_scheduler.object set enabled = false
    where (owner, name) = (dbms_scheduler.login(), v_name) returning * into v_job;
    if v_job.repeat_interval is null then
        delete from dbms_scheduler.object where (owner, name) = (v_job.owner, v_name);
    else
        update dbms_scheduler.object set enabled = true, start_date = v_started_at where (owner, name) = (v_job.owner, v_name);
        -- The first slot is start_date, and this run has used it.
        update dbms_scheduler.object set plan_from = greatest(v_started_at + interval '1 second', clock_timestamp())
        where (owner, name) = (v_job.owner, v_name);
    end if;
end $$;

-- Retries a failed job after 1, 2, 4, ... minutes, unless its next slot is sooner. The 16th failure breaks it.
create or replace function dbms_job.schedule_retry() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    v_job dbms_scheduler.object;
    v_retry_at timestamptz;
begin
    select * into v_job from dbms_scheduler.object
    where (kind, name) = ('job', new.job_name) and owner = (select owner from dbms_scheduler.log where run_id = new.run_id)
      and enabled and since <= new.started_at
    for update;
    if not found then
        return null;
    elsif v_job.failures_in_a_row + 1 >= 16 then
        call dbms_scheduler.conclude(v_job, 'BROKEN');
        return null;
    end if;
    v_retry_at := date_trunc('second', clock_timestamp()) + interval '1 minute' * 2 ^ v_job.failures_in_a_row;
    update dbms_scheduler.object set start_date = v_retry_at
    where (owner, name) = (v_job.owner, v_job.name)
      and not exists (select from batchwarden.job where job_name = v_job.name and next_run_at <= v_retry_at);
    return null;
end $$;
revoke all on function dbms_job.schedule_retry() from public;

-- Triggers fire in the order of their names. This one precedes oracle_run_ended, which would drop the job.
create or replace trigger oracle_retry_job after update of status on batchwarden.run
for each row when (starts_with(new.job_name, 'DBMS_JOB$_') and old.status = 'RUNNING' and new.scheduled_at is not null
                   and not new.forced and new.status in ('FAILED', 'TIMEOUT', 'LOST'))
execute function dbms_job.schedule_retry();

create or replace view dbms_job.dba_jobs with (security_barrier) as
select dbms_job.to_job_number(o.name) as job, s.owner as log_user, s.owner as priv_user, s.owner as schema_user,
       h.last_date, to_char(h.last_date, 'HH24:MI:SS') as last_sec, d.this_date, to_char(d.this_date, 'HH24:MI:SS') as this_sec,
       d.next_date, to_char(d.next_date, 'HH24:MI:SS') as next_sec, coalesce(h.total_time, 0) as total_time,
       case when o.enabled then 'N' else 'Y' end as broken, coalesce(o.repeat_interval, 'null') as "interval",
       o.failures_in_a_row as failures, o.action as what, null::text as nls_env, null::bytea as misc_env, 0 as instance
from dbms_scheduler.dba_scheduler_jobs as s
join dbms_scheduler.object as o on (o.kind, o.name) = ('job', s.job_name)
cross join lateral (
    select max(r.started_at) filter (where r.status = 'SUCCESS') as last_date,
           round(extract(epoch from sum(r.ended_at - r.started_at)), 3) as total_time
    from batchwarden.run as r join dbms_scheduler.log as l using (run_id)
    where r.job_name = o.name and l.owner = o.owner) as h
cross join lateral (
    select case when s.state = 'RUNNING' then s.last_start_date end as this_date,
           case when not o.enabled or o.start_date >= '2299-12-29Z' then '4000-01-01'::timestamp::timestamptz
                when s.next_run_date is not null then s.next_run_date
                when o.repeat_interval is null or o.start_date >= date_trunc('second', o.plan_from) then o.start_date
           end as next_date) as d
where dbms_job.to_job_number(o.name) is not null;

create or replace view dbms_job.all_jobs as select * from dbms_job.dba_jobs;
create or replace view dbms_job.user_jobs as select * from dbms_job.dba_jobs where log_user = session_user;
grant select on dbms_job.dba_jobs, dbms_job.all_jobs, dbms_job.user_jobs to public;
end $package$;
