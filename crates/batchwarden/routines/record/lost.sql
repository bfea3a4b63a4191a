-- Ends runs whose holder is dead; the caller appends the condition. A run records its end before it releases its lock,
-- so a finished run is unaffected. A run that already has an error had its finish_success rolled back.
update batchwarden.run
set status = case when error_code is null then 'LOST' else 'FAILED' end, ended_at = batchwarden.now(),
    error_message = coalesce(error_message, 'its supervisor died, or lost the lock')
where status = 'RUNNING'
