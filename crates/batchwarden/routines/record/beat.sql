-- Inserts a beat, whose time is an offset in seconds from now.
insert into batchwarden.beat (run_id, ordinal, beat_at, phase, message, rows_done)
select run_id, $2, batchwarden.plus(batchwarden.now(), $3), $4, $5, $6
from batchwarden.run where run_id = $1 and status = 'RUNNING' on conflict do nothing
