-- The same work as `batchwarden-faults hold`, for SQL jobs and SQL callers. A superuser owns it, so
-- that it may write to the ledger.
create function work_under_lock(lock text, milliseconds integer) returns void
language plpgsql security definer as $$
declare
    ends_at timestamptz := clock_timestamp() + milliseconds * interval '1 millisecond';
    step jsonb := jsonb_build_object(
        'lock', lock,
        'worker', format('session %s (%s)', pg_backend_pid(), left(gen_random_uuid()::text, 8)),
        'shared', false,
        'fence', nullif(current_setting('batchwarden.fence', true), '')::bigint,
        'run', nullif(current_setting('batchwarden.run_id', true), '')::bigint,
        'slot', nullif(current_setting('batchwarden.slot', true), ''));
    last boolean := false;
begin
    loop
        execute format('copy (select %L) to %L',
            jsonb_build_object('Step', step || jsonb_build_object('last', last)), :'ledger');
        exit when last;
        perform pg_sleep(0.1);
        last := clock_timestamp() > ends_at;
    end loop;
end $$;
