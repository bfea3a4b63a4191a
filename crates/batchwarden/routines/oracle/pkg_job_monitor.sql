-- The logging calls and the monitoring views, with the types and columns of a PL/SQL monitoring package.
--
-- A database may have its own converted package of this name, which an upgrade must not replace.
do $install$
begin
if exists (select from pg_namespace as n where nspname = 'pkg_job_monitor'
           and not exists (select from pg_proc where (pronamespace, proname) = (n.oid, 'check_read_privilege')))
then
    raise warning 'the schema pkg_job_monitor already exists, so batchwarden''s package of that name is not installed'
        using hint = 'Rename or drop the schema, and run `batchwarden migrate --oracle`.';
    return;
end if;

create schema if not exists pkg_job_monitor;
grant usage on schema pkg_job_monitor to public;

-- Every numeric type casts implicitly to double precision, and date and timestamp to timestamptz.
create or replace function pkg_job_monitor.start_run(
    p_job_name text, p_scheduler_job_name text default null, p_target_date timestamptz default null,
    p_target_key text default null)
returns bigint
language sql
return batchwarden.start_run(p_job_name, p_scheduler_job_name, p_target_date::date, p_target_key);

create or replace procedure pkg_job_monitor.heartbeat(
    p_run_id double precision, p_phase text, p_message text default null, p_rows_done double precision default null)
language plpgsql as $$
declare
    v_stack text;
begin
    get diagnostics v_stack = pg_context;
    perform batchwarden.log_report_progress(v_stack, p_run_id::bigint, p_phase, p_message, p_rows_done::bigint, null);
end $$;

create or replace procedure pkg_job_monitor.finish_success(
    p_run_id double precision, p_rows_processed double precision default null)
language plpgsql as $$
declare
    v_stack text;
begin
    get diagnostics v_stack = pg_context;
    perform batchwarden.log_report_success(v_stack, p_run_id::bigint, p_rows_processed::bigint);
end $$;

create or replace procedure pkg_job_monitor.finish_failed(
    p_run_id double precision, p_error_code text default null, p_error_message text default null)
language plpgsql as $$
declare
    v_stack text;
begin
    get diagnostics v_stack = pg_context;
    perform batchwarden.log_report_failure(v_stack, p_run_id::bigint, p_error_code, p_error_message);
end $$;

create or replace procedure pkg_job_monitor.finish_failed(
    p_run_id double precision, p_error_code double precision, p_error_message text default null)
language plpgsql as $$
declare
    v_stack text;
begin
    get diagnostics v_stack = pg_context;
    perform batchwarden.log_report_failure(v_stack, p_run_id::bigint, p_error_code::numeric::text, p_error_message);
end $$;

-- Queries use this function of Oracle's to compare a duration with sla_minutes.
create or replace function pkg_job_monitor.numtodsinterval(n double precision, interval_unit text) returns interval
language plpgsql immutable strict set search_path = pg_catalog, pg_temp as $$
begin
    if lower(interval_unit collate "C") not in ('day', 'hour', 'minute', 'second') then
        raise invalid_parameter_value using
            message = format('interval_unit must be DAY, HOUR, MINUTE or SECOND, got %L', interval_unit);
    end if;
    return n * ('1 ' || interval_unit)::interval;
end $$;

-- A view reads with its owner's privileges, so each one calls this with the caller's. It raises an error, since an
-- empty result would look like the absence of failures.
create or replace function pkg_job_monitor.check_read_privilege(relation regclass) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
    if not (has_schema_privilege('batchwarden', 'usage') and has_table_privilege(relation, 'select')) then
        raise insufficient_privilege using message = format('permission denied for view %s', relation),
            hint = format('Have its owner run `batchwarden migrate --reader-role %s`.', current_user);
    end if;
    return true;
end $$;

create or replace view pkg_job_monitor.job_master with (security_barrier) as
select job_name, job_group, display_name, case when enabled then 'Y' else 'N' end as enabled_flag,
       trim_scale(extract(epoch from expected_duration) / 60) as expected_minutes,
       trim_scale(extract(epoch from sla) / 60) as sla_minutes,
       owner_team, upper(alert_level collate "C") collate "default" as alert_level, created_at, updated_at
from batchwarden.job_master
where pkg_job_monitor.check_read_privilege('batchwarden.job_master');

-- A query for the status FAILED must find every run that failed.
create or replace view pkg_job_monitor.job_run with (security_barrier) as
select run_id, job_name, scheduler_job_name, correlation_id,
       case when status in ('TIMEOUT', 'LOST') then 'FAILED' else status end as status,
       started_at, ended_at, duration_sec::numeric, target_date, target_key, rows_processed, error_code, error_message,
       status as detailed_status
from batchwarden.job_run
where pkg_job_monitor.check_read_privilege('batchwarden.job_run');

create or replace view pkg_job_monitor.job_heartbeat with (security_barrier) as
select heartbeat_id, run_id, beat_at, phase, message, rows_done
from batchwarden.job_heartbeat
where pkg_job_monitor.check_read_privilege('batchwarden.job_heartbeat');

grant select on pkg_job_monitor.job_master, pkg_job_monitor.job_run, pkg_job_monitor.job_heartbeat to public;
end $install$;
