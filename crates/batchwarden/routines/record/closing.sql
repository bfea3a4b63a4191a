-- Closes a job's old, superseded runs before any is pruned. This is the subset of history/completion for runs without a
-- slot, for a store that only SQL callers use.
update batchwarden.run set closed = true where run_id in (
    select run_id from batchwarden.run earlier
    where job_name = $1 and status not in ('RUNNING', 'SUCCESS') and not closed and scheduled_at is null
      and ended_at < batchwarden.plus(batchwarden.now(), $3)
      and (resolved_at is not null or status = 'CANCELED' and stop_requested_at is not null or exists (
          select 1 from batchwarden.run later
          where job_name = $1 and scope = earlier.scope and run_id > earlier.run_id
            and status in ('SUCCESS', 'FAILED', 'TIMEOUT', 'LOST')
            -- Later failures keep the alert open in place of one that is about to be pruned, if they reach alert_after.
            and (status = 'SUCCESS' or $2 = earlier.status and exists (
                select 1 from batchwarden.run
                where job_name = $1 and scope = earlier.scope and run_id > earlier.run_id
                  and status not in ('RUNNING', 'SUCCESS') and not closed
                offset (select greatest(alert_after, 1) - 1 from batchwarden.job where job_name = $1)))
            and case when earlier.target_date is not null and (select every_date from batchwarden.job where job_name = $1)
                then target_date = earlier.target_date and coalesce(target_key = earlier.target_key, true)
                else coalesce(target_date >= earlier.target_date, true) end)))
