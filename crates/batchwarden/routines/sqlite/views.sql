-- The views for users' own monitoring queries. They use nothing that the sqlite3 shell lacks.

drop view if exists batchwarden.job_master;
create view batchwarden.job_master as
select job_name, job_group, display_name, enabled, schedule, tz,
       expected_sec as expected_duration, sla_sec as sla,
       owner_team, coalesce(alert_level, 'warn') as alert_level, next_run_at, created_at, updated_at
from batchwarden.job;

drop view if exists batchwarden.job_run;
create view batchwarden.job_run as
select run_id, job_name, scheduler_job_name, correlation_id, status, attempt, scheduled_at,
       started_at, ended_at,
       round((julianday(ended_at) - julianday(started_at)) * 86400, 3) as duration_sec,
       target_date, target_key, rows_processed, exit_code, error_code, error_message, host
from batchwarden.run;

drop view if exists batchwarden.job_heartbeat;
create view batchwarden.job_heartbeat as
select heartbeat_id, run_id, beat_at, phase, message, rows_done from batchwarden.beat;
