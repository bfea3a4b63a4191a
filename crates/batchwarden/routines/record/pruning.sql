-- Deletes a batch of a job's old runs of one status. It retains the latest run, the latest success, each scope's latest
-- slot, a success that supersedes an older failure, runs that are not closed, and successes that complete dates of a
-- gap that is not closed. Those do not count toward the batch size, or the runs of removed hosts would fill it. Recent
-- runs do, which ends the scan.
delete from batchwarden.run where run_id in (
    select run_id from (
        select run_id, ended_at from batchwarden.run oldest
        where job_name = $1 and status between $2 and $2 and case
            when ended_at >= batchwarden.plus(batchwarden.now(), $3) then true
            when run_id = (select run_id from batchwarden.run where job_name between $1 and $1
                           order by job_name desc, run_id desc limit 1) then false
            when not forced and scheduled_at = (
                select max(scheduled_at) from batchwarden.run later
                where job_name = $1 and later.scope = oldest.scope and scheduled_at is not null and not later.forced)
                then false
            when $2 <> 'SUCCESS' then closed
            when exists (select 1 from batchwarden.run gap
                         where job_name = $1 and scope = oldest.scope and status not in ('RUNNING', 'SUCCESS') and not closed
                           and oldest.target_date between target_date and batchwarden.plus(last_slot_at, 86400)) then false
            when run_id = (select run_id from batchwarden.run where job_name = $1 and status between $2 and $2
                           order by status desc, run_id desc limit 1) then false
            -- The rest matches the index batchwarden_run_result. Each scope's latest success is read once per batch.
            when run_id not in (
                with recursive lane (scope) as (
                    select cast('' as text)
                    union all
                    select (select scope from batchwarden.run
                            where job_name = $1 and scope > lane.scope and status in ('SUCCESS', 'FAILED', 'TIMEOUT', 'LOST')
                            order by scope limit 1)
                    from lane where scope is not null)
                select coalesce((select run_id from batchwarden.run
                                 where job_name = $1 and scope between lane.scope and lane.scope
                                   and status in ('SUCCESS', 'FAILED', 'TIMEOUT', 'LOST') and status || '' = 'SUCCESS'
                                 order by scope desc, run_id desc limit 1), 0)
                from lane) then true
            else (select run_id from batchwarden.run failure
                  where job_name = $1 and scope between oldest.scope and oldest.scope
                    and status in ('SUCCESS', 'FAILED', 'TIMEOUT', 'LOST') and status || '' <> 'SUCCESS'
                  order by scope, run_id limit 1) is null
            end
        order by status, run_id limit $4) batch
    where ended_at < batchwarden.plus(batchwarden.now(), $3))
