-- The library's contention retry, for SQL callers.

-- Counts this session's advisory locks. A nested run's lock is excluded, since a request for it succeeds again.
create or replace function batchwarden.retry_count_locks() returns bigint
language sql set search_path = pg_catalog, pg_temp as $$
    with held as materialized (select key, part from batchwarden.lock_part where pid = pg_backend_pid())
    select count(*) from held where key not in (select key from held where part = 5)
$$;

-- Raises the errors that would otherwise come from the commit, which PL/pgSQL cannot catch.
create or replace function batchwarden.retry_prepare_commit() returns void
language plpgsql as $$
begin
    set constraints all immediate;
    -- One serializable transaction's commit can mark another for failure, which that one's next read reports. The lock
    -- keeps other callers from committing between this read and this commit.
    if pg_catalog.current_setting('transaction_isolation') = 'serializable'
        and pg_catalog.has_table_privilege('batchwarden.schema_version', 'select')
    then
        perform pg_catalog.pg_advisory_xact_lock(@MARKER_LOCK_CLASS@, -2);
        perform from batchwarden.schema_version;
    end if;
end $$;

-- Commits the caller's transaction, then runs `sql` in a new one and commits that. After contention it rolls back,
-- waits and runs `sql` again. A procedure that commits cannot have a SET clause, so names are schema-qualified.
create or replace procedure batchwarden.retry_transaction(
    sql text, retries integer default null, within interval default null,
    backoff interval default '@DEFAULT_RETRY_BACKOFF_MS@ ms', max_backoff interval default '@DEFAULT_RETRY_MAX_BACKOFF_MS@ ms',
    lock_timeout interval default '@DEFAULT_RETRY_LOCK_TIMEOUT_MS@ ms', isolation text default null)
language plpgsql as $$
declare
    v_started_at constant timestamptz := pg_catalog.clock_timestamp();
    v_isolation constant text := pg_catalog.lower(isolation collate "C");
    v_max_retries constant integer := coalesce(retries, case when within is null then @DEFAULT_RETRY_COUNT@ end);
    v_max_delay interval := least(backoff, max_backoff);
    v_delay interval;
    v_attempt bigint := 0;
    v_invalid_argument text;
    v_lock_count bigint;
    v_sqlstate text;
    v_message text;
begin
    select pg_catalog.format('%s must be between 0 and @MAX_DURATION_DAYS@ days, got %L', name, value) into v_invalid_argument
    from (values ('within', coalesce(within, '0')), ('backoff', backoff), ('max_backoff', max_backoff),
                 ('lock_timeout', lock_timeout)) as argument (name, value)
    where (value between '0' and '@MAX_DURATION_DAYS@ days') is not true;
    v_invalid_argument := case
        when (sql ~ '[^;[:space:]]') is not true then pg_catalog.format('sql must be a statement, got %L', sql)
        when retries < 0 then pg_catalog.format('retries must be 0 or more, got %s', retries)
        when v_isolation not in ('read committed', 'repeatable read', 'serializable')
            then pg_catalog.format('isolation must be read committed, repeatable read or serializable, got %L', isolation)
        else v_invalid_argument end;
    if v_invalid_argument is not null then
        raise invalid_parameter_value using message = v_invalid_argument;
    end if;

    commit;
    v_lock_count := batchwarden.retry_count_locks();
    loop
        v_attempt := v_attempt + 1;
        -- The isolation level must be set before any expression takes a snapshot.
        case v_isolation
        when 'read committed' then commit; set transaction isolation level read committed;
        when 'repeatable read' then commit; set transaction isolation level repeatable read;
        when 'serializable' then commit; set transaction isolation level serializable;
        else commit;
        end case;
        begin
            -- A lock_timeout of 0 would disable the timeout.
            perform pg_catalog.set_config('lock_timeout',
                least(greatest(pg_catalog.date_part('epoch', lock_timeout) * 1000, 1), 2147483647)::integer::text, true);
            execute sql;
            perform batchwarden.retry_prepare_commit();
            exit;
        exception when serialization_failure or deadlock_detected or lock_not_available then
            v_sqlstate := sqlstate;
            v_message := sqlerrm;
        end;
        rollback;

        v_delay := least(v_max_delay * (1 - pg_catalog.random() * @DEFAULT_JITTER_PERCENT@ / 100),
                         v_started_at + within - pg_catalog.clock_timestamp());
        if v_attempt > v_max_retries or pg_catalog.clock_timestamp() >= v_started_at + within then
            raise using errcode = v_sqlstate, message = pg_catalog.format(
                'gave up after %s attempt%s in %ss: %s', v_attempt, case when v_attempt > 1 then 's' end,
                pg_catalog.round(extract(epoch from pg_catalog.clock_timestamp() - v_started_at), 1), v_message);
        -- SQL that finds its own lock already held might skip its work.
        elsif batchwarden.retry_count_locks() > v_lock_count then
            raise using errcode = v_sqlstate, message = v_message,
                detail = 'It was not retried, because the session kept a lock that the failed attempt acquired.',
                hint = 'Acquire that lock before the call, or with release_on_commit.';
        end if;
        raise notice 'attempt % failed with % and will be retried in % ms: %',
            v_attempt, v_sqlstate, pg_catalog.round(extract(epoch from v_delay) * 1000), v_message;
        perform pg_catalog.pg_sleep_for(v_delay);
        v_max_delay := least(v_max_delay * 2, max_backoff);
    end loop;
    commit;
end $$;
