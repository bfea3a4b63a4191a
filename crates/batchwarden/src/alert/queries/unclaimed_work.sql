with waiting as (
    select job_name, scope, created_at as since from batchwarden.request where kind <> 'backfill'
    union all
    select job_name, scope, max(coalesce(not_before, news_at)) from batchwarden.handoff h
    where not exists (
        select 1 from batchwarden.job_parent p
        where p.job_name = h.job_name
          and not exists (select 1 from batchwarden.handoff
                          where job_name = h.job_name and scope = h.scope and target_date = h.target_date
                            and parent_name = p.parent_name)
          and (exists (select 1 from batchwarden.run where job_name = p.parent_name and status = 'RUNNING')
               or exists (select 1 from batchwarden.request where job_name = p.parent_name)
               or exists (select 1 from batchwarden.handoff where job_name = p.parent_name and target_date = h.target_date)))
    group by job_name, scope, target_date),
annotated as (
    select waiting.*, t.per_host <> (scope <> '') as has_scope_mismatch,
           (select run_id from batchwarden.run r where r.job_name between t.job_name and t.job_name
            order by r.job_name desc, r.run_id desc limit 1) as latest_run_id
    from waiting join batchwarden.timing t on t.job_name = waiting.job_name
    where scope = '' or not t.per_host
       or exists (select 1 from batchwarden.host_cursor where job_name = t.job_name and host = waiting.scope))
select job_name, scope, min(since) as since, has_scope_mismatch,
       (select max(ended_at) from batchwarden.run
        where run_id in (w.latest_run_id, (select run_id {latest_result} limit 1))) as last_ended_at
from annotated w
where not exists (select 1 from batchwarden.run where job_name = w.job_name and status = 'RUNNING' and scope = w.scope)
  -- No scheduler deletes a result of the wrong scope, so any later run of the job supersedes it.
  and not (has_scope_mismatch and exists (select 1 from batchwarden.run where run_id = w.latest_run_id and started_at > w.since))
group by job_name, scope, has_scope_mismatch, latest_run_id
