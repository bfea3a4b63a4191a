-- Deletes the beats between a run's first and last.
delete from batchwarden.beat where run_id = $1 and ordinal > $2 and ordinal <= $3
