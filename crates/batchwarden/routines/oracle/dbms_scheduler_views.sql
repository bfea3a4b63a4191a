-- Oracle's *_SCHEDULER_* views. The ALL_ views are defined here, and the DBA_ and USER_ views are derived from them.

-- Whether the caller may see the objects of p_owner: as that login, with its privileges, or with those of the tables' owner.
create or replace function dbms_scheduler.is_visible(p_owner regrole) returns boolean
language sql stable
return p_owner = dbms_scheduler.login() or pg_has_role(p_owner, 'usage')
    or pg_has_role((select relowner from pg_catalog.pg_class where oid = 'dbms_scheduler.object'::regclass), 'usage');

create or replace view dbms_scheduler.visible_run with (security_barrier) as
select l.owner, r.run_id, r.job_name, r.started_at, h.backend_pid
from batchwarden.run as r
join dbms_scheduler.log as l using (run_id)
left join batchwarden.lock_holder as h using (holder)
where dbms_scheduler.is_visible(l.owner) and r.status = 'RUNNING' and batchwarden.is_alive(r.holder);

create or replace view dbms_scheduler.own_run with (security_barrier) as
select run_id, job_name, started_at, backend_pid from dbms_scheduler.visible_run where owner = dbms_scheduler.login();

create or replace view dbms_scheduler.all_scheduler_running_jobs as
select pg_get_userbyid(owner)::text as owner, job_name, backend_pid as session_id,
       clock_timestamp() - started_at as elapsed_time, run_id as log_id
from dbms_scheduler.visible_run;

create or replace view dbms_scheduler.all_scheduler_jobs with (security_barrier) as
select pg_get_userbyid(o.owner)::text as owner,
       o.name as job_name, o.program_name, o.action_type as job_type, o.action as job_action,
       coalesce(p.number_of_arguments, o.number_of_arguments) as number_of_arguments, o.schedule_name,
       coalesce(s.start_date, o.start_date) as start_date, coalesce(s.repeat_interval, o.repeat_interval) as repeat_interval,
       coalesce(s.end_date, o.end_date) as end_date, upper(o.enabled::text) as enabled, upper(o.auto_drop::text) as auto_drop,
       case when r.run_id is null then case when o.enabled then 'SCHEDULED' else coalesce(o.ended_as, 'DISABLED') end
            -- Between attempts a run keeps its session, and leaves it idle.
            when o.restartable and exists (
                select from pg_stat_get_activity(r.backend_pid) as a
                where a.state = 'idle' and a.state_change < clock_timestamp() - interval '0.25 seconds')
            then 'RETRY SCHEDULED'
            else 'RUNNING' end as state,
       o.run_count, o.max_runs, o.failure_count, o.max_failures,
       coalesce(r.started_at, o.last_start_date) as last_start_date, o.last_run_duration,
       j.next_run_at as next_run_date, o.comments, o.max_run_duration, o.schedule_limit,
       upper(o.restartable::text) as restartable, o.job_priority, upper(o.restartable::text) as restart_on_failure,
       coalesce(o.job_class, 'DEFAULT_JOB_CLASS') as job_class, coalesce(s.zone, o.zone) as time_zone,
       (select error_message from batchwarden.run as v where (v.job_name, v.scope, v.cause) = (o.name, '', 'validation')) as action_error
from dbms_scheduler.object as o
join batchwarden.job as j on j.job_name = o.name
left join dbms_scheduler.object as p on (p.owner, p.name, p.kind) = (o.owner, o.program_name, 'program')
left join dbms_scheduler.object as s on (s.owner, s.name, s.kind) = (o.owner, o.schedule_name, 'schedule')
left join dbms_scheduler.visible_run as r on (r.owner, r.job_name) = (o.owner, o.name)
where dbms_scheduler.is_visible(o.owner) and o.kind = 'job';

-- Oracle's error# is a number, and a SQLSTATE may have letters.
create or replace view dbms_scheduler.all_scheduler_job_run_details with (security_barrier) as
select r.run_id as log_id, r.ended_at as log_date, pg_get_userbyid(l.owner)::text as owner, r.job_name,
       dbms_scheduler.status_of(r.status) as status,
       case when r.status = 'SUCCESS' then 0 when r.error_code ~ '^[0-9]{5}$' then r.error_code::integer else 1 end as "error#",
       coalesce(r.scheduled_at, r.started_at) as req_start_date, r.started_at as actual_start_date,
       r.ended_at - r.started_at as run_duration,
       nullif(concat_ws(': ', r.error_code, r.error_message), '') as additional_info
from batchwarden.run as r
join dbms_scheduler.log as l using (run_id)
where dbms_scheduler.is_visible(l.owner) and r.status not in ('RUNNING', 'SKIPPED', 'MISSED');

create or replace view dbms_scheduler.all_scheduler_job_log as
select log_id, log_date, owner, job_name, 'RUN'::text as operation, status, additional_info
from dbms_scheduler.all_scheduler_job_run_details;

create or replace view dbms_scheduler.all_scheduler_programs with (security_barrier) as
select pg_get_userbyid(owner)::text as owner, name as program_name, action_type as program_type, action as program_action,
       number_of_arguments, upper(enabled::text) as enabled, comments
from dbms_scheduler.object where kind = 'program' and dbms_scheduler.is_visible(owner);

create or replace view dbms_scheduler.all_scheduler_program_args with (security_barrier) as
select pg_get_userbyid(owner)::text as owner, name as program_name, value as argument_name, key::integer as argument_position,
       argument_values ->> key as default_value
from dbms_scheduler.object cross join jsonb_each_text(argument_names)
where kind = 'program' and dbms_scheduler.is_visible(owner);

create or replace view dbms_scheduler.all_scheduler_job_args with (security_barrier) as
select pg_get_userbyid(o.owner)::text as owner, o.name as job_name, p.argument_names ->> key as argument_name,
       key::integer as argument_position, value
from dbms_scheduler.object as o cross join jsonb_each_text(o.argument_values)
left join dbms_scheduler.object as p on (p.owner, p.name) = (o.owner, o.program_name)
where o.kind = 'job' and dbms_scheduler.is_visible(o.owner);

create or replace view dbms_scheduler.all_scheduler_schedules with (security_barrier) as
select pg_get_userbyid(owner)::text as owner, name as schedule_name, start_date, repeat_interval, end_date, comments,
       zone as time_zone
from dbms_scheduler.object where kind = 'schedule' and dbms_scheduler.is_visible(owner);

create or replace view dbms_scheduler.all_scheduler_job_classes with (security_barrier) as
select pg_get_userbyid(owner)::text as owner, name as job_class_name, comments
from dbms_scheduler.object where kind = 'job class' and dbms_scheduler.is_visible(owner);

-- As in Oracle, only the USER_ views of the log have the column owner.
do $$
declare
    v_suffix text;
begin
    foreach v_suffix in array '{jobs, running_jobs, job_run_details, job_log, job_args, programs, program_args, schedules,
                                job_classes}'::text[]
    loop
        execute format($sql$
            create or replace view dbms_scheduler.dba_scheduler_%1$s as select * from dbms_scheduler.all_scheduler_%1$s;
            create or replace view dbms_scheduler.user_scheduler_%1$s with (security_barrier) as
            select %2$s from dbms_scheduler.all_scheduler_%1$s where owner = pg_get_userbyid(dbms_scheduler.login());
            grant select on dbms_scheduler.all_scheduler_%1$s, dbms_scheduler.dba_scheduler_%1$s,
                dbms_scheduler.user_scheduler_%1$s to public$sql$,
            v_suffix,
            (select string_agg(quote_ident(attname), ', ' order by attnum) from pg_catalog.pg_attribute
             where attrelid = ('dbms_scheduler.all_scheduler_' || v_suffix)::regclass
               and (attname <> 'owner' or v_suffix in ('job_run_details', 'job_log'))));
    end loop;
end $$;

grant select on dbms_scheduler.own_run to public;
