-- The views for users' own monitoring queries.

create or replace view batchwarden.job_master as
select job_name, job_group, display_name, enabled, schedule, tz,
       make_interval(secs => expected_sec) as expected_duration,
       make_interval(secs => sla_sec) as sla,
       owner_team, coalesce(alert_level, 'warn') as alert_level, next_run_at, created_at, updated_at
from batchwarden.job;

-- A run whose holder is dead shows the status that the next sweep will record. Two branches keep the indexes on status
-- usable. The first has its condition outside the union, or no index could provide an order.
create or replace view batchwarden.job_run as
select run_id, job_name, scheduler_job_name, correlation_id, effective_status as status, attempt, scheduled_at,
       started_at, ended_at, date_part('epoch', ended_at - started_at) as duration_sec,
       target_date, target_key, rows_processed, exit_code, error_code, error_message, host
from (select *, status as effective_status, status <> 'RUNNING' as is_included from batchwarden.run
      union all
      select *, case when batchwarden.is_alive(holder) then 'RUNNING' when error_code is null then 'LOST' else 'FAILED' end, true
      from batchwarden.run where status = 'RUNNING') as run
where is_included;

create or replace view batchwarden.job_heartbeat as
select heartbeat_id, run_id, beat_at, phase, message, rows_done from batchwarden.beat;
