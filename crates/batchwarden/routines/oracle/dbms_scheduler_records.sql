-- Two-way synchronization of DBMS_SCHEDULER's jobs with batchwarden.job and batchwarden.run.

-- The attributes of another role's job that are visible to any reader of job_master.
create or replace view dbms_scheduler.job_owner with (security_barrier) as
select name as job_name, owner from dbms_scheduler.object
where kind = 'job' and has_schema_privilege('batchwarden', 'usage');
grant select on dbms_scheduler.job_owner to public;

-- A runtime role may write the shared tables, but for another role's job it may only prune rows and record lost runs.
create or replace function dbms_scheduler.guard() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    v_job record;
begin
    select * into v_job from dbms_scheduler.job_owner
    where job_name in (old.job_name, new.job_name) and pg_has_role(owner, 'member') is not true;
    if not found or pg_has_role((select relowner from pg_class where oid = tg_relid), 'member') then
        return coalesce(new, old);
    elsif tg_table_name = 'job' then
        if to_jsonb(new) - 'prune_at' = to_jsonb(old) - 'prune_at' then
            return new;
        end if;
    elsif tg_table_name <> 'run' then
        null;
    elsif tg_op = 'DELETE' then
        if old.status <> 'RUNNING' then
            return old;
        end if;
    elsif (old.status, new.status, new.job_name) = ('RUNNING', 'LOST', old.job_name) and not batchwarden.is_alive(old.holder) then
        return new;
    end if;
    raise insufficient_privilege using
        message = format('the job %s belongs to the role %s; connect as that role', v_job.job_name, v_job.owner);
end $$;

create or replace trigger oracle_guard before update or delete on batchwarden.job
for each row when (old.source = 'sql') execute function dbms_scheduler.guard();
do $$
declare
    v_table text;
begin
    foreach v_table in array '{run, timing, listing, request, job_parent, handoff}'::text[] loop
        execute format('create or replace trigger oracle_guard before insert or update or delete on batchwarden.%I
                        for each row execute function dbms_scheduler.guard()', v_table);
    end loop;
end $$;

-- The name under which a `serve` lists a role's jobs.
create or replace function dbms_scheduler.origin(owner regrole) returns text
language sql stable
return 'dbms_scheduler as ' || pg_get_userbyid(owner);

create or replace function dbms_scheduler.reserve_name() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    insert into dbms_scheduler.reserved_name values (new.job_name) on conflict do nothing;
    return null;
end $$;

create or replace trigger oracle_reserve_name after insert or update of origin on batchwarden.timing
for each row when (not starts_with(new.origin, 'dbms_scheduler as ')) execute function dbms_scheduler.reserve_name();

create or replace function dbms_scheduler.object_changed() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    v_job dbms_scheduler.object := dbms_scheduler.in_full(new);
    v_needs_replanning boolean := not new.enabled or new.plan_from is not null;
    v_missed_run_id bigint;
begin
    if coalesce(new.kind, old.kind) = 'schedule' then
        update dbms_scheduler.object set since = clock_timestamp(), plan_from = coalesce(plan_from, now())
        where (owner, schedule_name) = (new.owner, new.name) and enabled
          and (new.start_date, new.zone, new.repeat_interval) is distinct from (old.start_date, old.zone, old.repeat_interval);
        -- A calendar may reference this schedule, even indirectly. Replanning a job that does not is harmless.
        update dbms_scheduler.object as o set plan_from = dbms_scheduler.unaccounted_from(o)
        from batchwarden.timing as t
        where tg_op <> 'INSERT' and (o.owner, o.kind, o.name) = (old.owner, 'job', t.job_name) and o.enabled
          and (o.schedule_name = old.name or t.rule is null or strpos(lower(t.rule), lower(old.name)) > 0);
        return null;
    elsif coalesce(new.kind, old.kind) <> 'job' then
        return null;
    elsif old.enabled and new.enabled is not true then
        delete from batchwarden.run where (job_name, scope, cause) = (old.name, '', 'validation');
    end if;
    if tg_op = 'DELETE' then
        -- A job that was auto-dropped after a failure is not retired, so that its alert stays open.
        update batchwarden.job
        set enabled = false, schedule = null, next_run_at = null, updated_at = now(),
            retired_at = case when old.auto_drop and old.ended_as <> 'BROKEN' and old.failures_in_a_row > 0 then retired_at
                              else coalesce(retired_at, now()) end
        where job_name = old.name;
        delete from batchwarden.timing where job_name = old.name;
        delete from batchwarden.request where job_name = old.name;
        return null;
    elsif tg_op = 'INSERT' then
        if exists (select from dbms_scheduler.reserved_name where job_name = new.name) then
            raise duplicate_object using message = format('a job named %s already exists', new.name),
                hint = 'A jobs file or a program has defined it, and keeps the name even once it is retired. Choose another.';
        end if;
        delete from batchwarden.job as j
        where job_name = new.name and (retired_at is not null or (source, enabled, new.owner) = ('sql', false, (
            select owner from batchwarden.run left join dbms_scheduler.log using (run_id)
            where job_name = new.name order by run_id desc limit 1)));
        insert into batchwarden.job (job_name, source, enabled, prune_at, created_at, updated_at)
        values (new.name, 'sql', new.enabled, now(), now(), now()) on conflict do nothing;
        if not found then
            raise duplicate_object using message = format('a job named %s already exists', new.name),
                hint = 'All roles and jobs files share one set of job names. Choose another, or retire that job.';
        end if;
        -- The name's previous owner can no longer delete its listing.
        delete from batchwarden.listing where job_name = new.name and origin <> dbms_scheduler.origin(new.owner);
    elsif old.enabled and new.enabled and new.since <> old.since then
        -- The job's schedule has changed. SQL cannot evaluate calendars, so `serve` counts the slots that were due.
        insert into batchwarden.run (job_name, scheduled_at, correlation_id, status, started_at, ended_at, error_message)
        select job_name, next_run_at, gen_random_uuid(), 'MISSED', now(), now(),
               'the schedule was changed while this slot, and any since, had yet to start'
        from batchwarden.job where job_name = new.name and next_run_at <= now() on conflict do nothing
        returning run_id into v_missed_run_id;
        update dbms_scheduler.log set uncounted_rule = (select rule from batchwarden.timing where job_name = new.name)
        where run_id = v_missed_run_id;
    end if;
    update batchwarden.job
    set enabled = new.enabled, schedule = v_job.repeat_interval, tz = v_job.zone, updated_at = clock_timestamp(),
        next_run_at = case when not v_needs_replanning then next_run_at end,
        sla_sec = case when new.max_run_duration is distinct from old.max_run_duration
                       then extract(epoch from new.max_run_duration) else sla_sec end
    where job_name = new.name;
    if v_needs_replanning then
        insert into batchwarden.timing (job_name, origin, per_host, date_offset, slots_digest, digest)
        values (new.name, dbms_scheduler.origin(new.owner), false, 'PT0S', '', '')
        on conflict (job_name) do update set origin = excluded.origin, rule = null, per_host = false;
    end if;
    return null;
end $$;

create or replace trigger object_changed
after insert or delete or update of enabled, start_date, zone, repeat_interval, end_date, schedule_name, plan_from, max_run_duration
on dbms_scheduler.object
for each row execute function dbms_scheduler.object_changed();

-- Propagates batchwarden's enable, disable and retire to the job.
create or replace function dbms_scheduler.job_changed() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    if new.retired_at is not null then
        delete from dbms_scheduler.object where (kind, name) = ('job', new.job_name);
    else
        update dbms_scheduler.object set enabled = new.enabled
        where (kind, name) = ('job', new.job_name) and enabled <> new.enabled;
    end if;
    return null;
end $$;

create or replace trigger oracle_job_changed after update of enabled, retired_at on batchwarden.job
for each row when (new.source = 'sql' and (new.enabled, new.retired_at) is distinct from (old.enabled, old.retired_at))
execute function dbms_scheduler.job_changed();

-- Disables a job in a final state, and drops it if auto_drop is set.
create or replace procedure dbms_scheduler.conclude(job dbms_scheduler.object, state text)
language plpgsql as $$
begin
    update dbms_scheduler.object set enabled = false, ended_as = state where (owner, name) = (job.owner, job.name);
    delete from dbms_scheduler.object where (owner, name) = (job.owner, job.name) and auto_drop and state <> 'BROKEN';
end $$;

create or replace function dbms_scheduler.status_of(status text) returns text
language sql immutable
return case status when 'SUCCESS' then 'SUCCEEDED' when 'FAILED' then 'FAILED' else 'STOPPED' end;

-- Counters are updated in the transaction that ends a run, so that no crash lets a job exceed max_runs.
create or replace function dbms_scheduler.run_changed() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    v_job dbms_scheduler.object;
    v_has_failed boolean := new.status in ('FAILED', 'TIMEOUT', 'LOST');
    v_state text;
begin
    if tg_op = 'INSERT' then
        -- A nested run under the job's own name is part of the run that is in progress.
        insert into dbms_scheduler.log
        select new.run_id, owner from dbms_scheduler.object where (kind, name) = ('job', new.job_name) and not exists (
            select from batchwarden.run
            where (job_name, status, holder) = (new.job_name, 'RUNNING', new.holder) and run_id <> new.run_id);
        return null;
    end if;
    update dbms_scheduler.object
    set run_count = run_count + 1, failure_count = failure_count + v_has_failed::integer,
        failures_in_a_row = case when v_has_failed then failures_in_a_row + 1 else 0 end,
        last_start_date = new.started_at, last_run_duration = new.ended_at - new.started_at
    where (kind, name) = ('job', new.job_name) and owner = (select owner from dbms_scheduler.log where run_id = new.run_id)
    returning * into v_job;
    v_state := case
        when not v_job.enabled or new.started_at < v_job.since then null
        when (dbms_scheduler.in_full(v_job)).repeat_interval is null
            then case when new.scheduled_at is not null and not new.forced then dbms_scheduler.status_of(new.status) end
        when v_job.failures_in_a_row >= v_job.max_failures then 'BROKEN'
        when v_job.run_count >= v_job.max_runs then 'COMPLETED' end;
    if found and v_state is not null then
        call dbms_scheduler.conclude(v_job, v_state);
    end if;
    return null;
end $$;

create or replace trigger oracle_run_began after insert on batchwarden.run
for each row when (new.cause is distinct from 'validation') execute function dbms_scheduler.run_changed();
create or replace trigger oracle_run_ended after update of status on batchwarden.run
for each row when (old.status = 'RUNNING' and new.status <> 'RUNNING') execute function dbms_scheduler.run_changed();

-- Otherwise any role could attach these triggers to its own table, and pass them forged rows.
revoke all on function dbms_scheduler.object_changed(), dbms_scheduler.job_changed(), dbms_scheduler.run_changed(),
    dbms_scheduler.reserve_name()
from public;
