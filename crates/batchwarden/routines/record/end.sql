-- Records a run's end, unless it has another result or has been declared LOST.
update batchwarden.run
set status = $2, exit_code = $3, error_code = $4, error_message = $5,
    rows_processed = coalesce($6, rows_processed), ended_at = batchwarden.plus(batchwarden.now(), $7)
where run_id = $1 and (status = 'RUNNING' or status = $2 and status <> 'LOST')
