-- Saves the checkpoint of the run that owns this session, in the caller's transaction. A null or empty p_value clears it.
-- It is SECURITY DEFINER because the session may have changed its role; it writes only for the session's own holder.
create or replace function batchwarden.save_checkpoint(p_value text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    v_value bytea := convert_to(coalesce(p_value, ''), 'UTF8');
    v_run_id bigint := batchwarden.log_runner_run();
begin
    if length(v_value) > @MAX_CHECKPOINT_BYTES@ then
        raise invalid_parameter_value using
            message = format('a checkpoint has at most @MAX_CHECKPOINT_BYTES@ bytes, got %s', length(v_value));
    end if;
    insert into batchwarden.checkpoint (run_id, job_name, value)
    select run_id, job_name, v_value from batchwarden.run
    where run_id = v_run_id and status = 'RUNNING'
      and holder = nullif(current_setting('batchwarden.fence', true), '')::bigint
    on conflict (run_id) do update set value = excluded.value;
    if not found then
        raise object_not_in_prerequisite_state using
            message = 'save_checkpoint must be called in the session of a SQL job',
            hint = 'Run the SQL with `batchwarden run --sql` or `serve`. In a command, call `batchwarden checkpoint`.';
    end if;
end $$;
