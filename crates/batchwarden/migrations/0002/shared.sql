-- The checksum of the installed routines.
alter table batchwarden.schema_version add column routines_checksum text;

-- Whether each business date must succeed by itself. Null means no, until a call shows that the job uses its date.
alter table batchwarden.job add column every_date boolean;
update batchwarden.job set every_date = true
where job_name in (select job_name from batchwarden.timing where date_offset not in ('', 'PT0S'))
   or (select target_key like '%' || cast(target_date as text) || '%' from batchwarden.run r
       where r.job_name between batchwarden.job.job_name and batchwarden.job.job_name
       order by r.job_name desc, r.run_id desc limit 1);

-- Set once a run that did not succeed can no longer affect an alert. Until then it is not pruned.
alter table batchwarden.run add column closed boolean not null default false;
-- Version 1 may have pruned the success that completed a date, so a run that a success follows is
-- closed unless its key shows the state of all its dates. Each store's script reopens the recent ones.
update batchwarden.run set closed = true where run_id in (
    with last_success as materialized (
        select job_name, scope, max(run_id) as run_id from batchwarden.run
        where status = 'SUCCESS' group by job_name, scope)
    select r.run_id from last_success s
    join batchwarden.job j on j.job_name = s.job_name
    join batchwarden.run r on r.job_name = s.job_name and r.scope = s.scope and r.run_id < s.run_id
    where r.status in ('FAILED', 'TIMEOUT', 'LOST', 'CANCELED', 'SKIPPED', 'MISSED')
      and (j.every_date is null or r.target_key is null or r.last_slot_at is not null));
-- Version 1 did not distinguish Ctrl-C from other signals, except by the exit code.
update batchwarden.run set closed = true where status = 'CANCELED' and exit_code = 130;
create index batchwarden_run_open on batchwarden.run (job_name, scope, run_id)
    where status not in ('RUNNING', 'SUCCESS') and not closed;
create index batchwarden_run_done on batchwarden.run (job_name, scope, target_date, run_id)
    where status = 'SUCCESS' or resolved_at is not null;

-- Consecutive calls for one date that had no slot and found the job's lock busy. They have no row in run.
create table batchwarden.busy_call (
    job_name      text not null,
    scope         text not null,
    target_date   date not null,
    -- The key and the host of the last call.
    target_key    text,
    host          text not null,
    first_call_at timestamptz not null,
    last_call_at  timestamptz not null,
    primary key (job_name, scope, target_date)
);

-- JSON: changes to the job's settings that calls of `run` have given and not yet confirmed.
alter table batchwarden.job add column pending_settings text;

-- The time of day, in the job's zone, by which its work must have succeeded.
alter table batchwarden.timing add column deadline text;
-- A due job that waits by design, as a scheduler last reported it. The row outlasts the wait.
create table batchwarden.job_wait (
    job_name text not null,
    scope    text not null,
    -- Set if the job's cursor waits at this slot.
    slot     timestamptz,
    reason   text not null,
    seen_at  timestamptz not null,
    primary key (job_name, scope)
);
-- The reruns that were forced, and so ignore their job's wait_for.
create table batchwarden.wait_exemption (
    request_id bigint primary key references batchwarden.request on delete cascade
);

-- JSON: the run's parameter values, and the declarations of the job's parameters as last loaded.
alter table batchwarden.run add column params text;
alter table batchwarden.timing add column params text;
-- A column of request would invalidate the `select *` that a running version 1 has prepared.
create table batchwarden.request_params (
    request_id bigint primary key references batchwarden.request on delete cascade,
    params     text not null
);
