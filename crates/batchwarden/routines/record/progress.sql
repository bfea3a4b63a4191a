-- Copies the latest beat's phase and row counts to its run.
update batchwarden.run
set phase = $2, rows_processed = $3, rows_total = $4, last_beat_at = batchwarden.plus(batchwarden.now(), $5)
where run_id = $1 and status = 'RUNNING'
