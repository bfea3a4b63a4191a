-- The functions that `serve` calls as the jobs' owner. They skip a job that an open transaction is changing.

-- Completes the jobs that have no remaining slot, and returns a version that changes with any job.
create or replace function dbms_scheduler.tend() returns bigint
language plpgsql as $$
declare
    v_job dbms_scheduler.object;
begin
    for v_job in
        select o.* from dbms_scheduler.object as o join batchwarden.job as j on j.job_name = o.name
        where o.owner = dbms_scheduler.login() and o.kind = 'job' and o.enabled and o.plan_from is null
          and j.next_run_at is null
          and not exists (select from batchwarden.run where job_name = o.name and status = 'RUNNING')
        for update of o skip locked
    loop
        call dbms_scheduler.conclude(v_job, 'COMPLETED');
    end loop;
    return (select coalesce(bit_xor(revision), 0) from dbms_scheduler.object where owner = dbms_scheduler.login());
end $$;

-- Stores a calendar's rule and first slot, or its error. False if the job is locked, or has changed since it was read.
create or replace function dbms_scheduler.plan(
    p_name text, p_revision bigint, p_rule text, p_first timestamptz, p_fault text, p_host text)
returns boolean
language plpgsql as $$
declare
    v_job dbms_scheduler.object;
begin
    select * into v_job from dbms_scheduler.object
    where (owner, name, revision) = (dbms_scheduler.login(), p_name, p_revision) and plan_from is not null
    for update skip locked;
    if not found then
        return false;
    elsif p_fault is not null then
        insert into batchwarden.run (job_name, correlation_id, status, started_at, ended_at, error_message, host)
        values (p_name, gen_random_uuid(), 'FAILED', now(), now(), p_fault, p_host);
        call dbms_scheduler.conclude(v_job, 'BROKEN');
        return true;
    end if;
    update dbms_scheduler.object set plan_from = null where (owner, name) = (v_job.owner, v_job.name);
    update batchwarden.job set next_run_at = p_first where job_name = p_name;
    update batchwarden.timing set rule = p_rule where job_name = p_name;
    return true;
end $$;
