-- Marks a run's key as done, if the run succeeded or was resolved.
insert into batchwarden.done_key (job_name, scope, target_key, run_id, done_at)
select job_name, scope, target_key, run_id, batchwarden.now() from batchwarden.run
where run_id = $1 and target_key is not null and (status = 'SUCCESS' or resolved_at is not null)
on conflict (job_name, scope, target_key) do update set run_id = excluded.run_id, done_at = excluded.done_at
