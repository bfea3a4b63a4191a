-- The record of which locks a SQL session holds, and whether they end at commit.

-- A transaction-level advisory lock cannot be unlocked, but one taken during a FETCH belongs to the
-- cursor and is freed if the cursor fails. So a lock that ends at commit is held by a cursor over this
-- function, and each FETCH adds a mode's parts or, given 0, fails.
create or replace function batchwarden.lock_cursor_row(p_key bigint) returns boolean
language plpgsql as $$
declare
    v_mode integer := pg_catalog.current_setting('batchwarden.lock_step');
begin
    if v_mode = 0 then
        raise sqlstate 'BWL01';
    end if;
    return batchwarden.lock_keep_until_commit(p_key, v_mode);
end $$;

create or replace function batchwarden.lock_cursor_open(p_key bigint, p_number integer) returns refcursor
language plpgsql as $$
declare
    v_cursor refcursor := pg_catalog.format('batchwarden lock %s %s', p_key, p_number);
begin
    -- With more rows the server would JIT-compile the query. A mode can be upgraded at most five times.
    open v_cursor no scroll for
        select batchwarden.lock_cursor_row(p_key) from (select pg_catalog.generate_series(1, 16)) as steps;
    return v_cursor;
end $$;

create or replace function batchwarden.lock_cursor_step(p_cursor refcursor, p_mode integer) returns boolean
language plpgsql as $$
declare
    v_ignored text := pg_catalog.set_config('batchwarden.lock_step', p_mode::text, true);
    v_is_acquired boolean;
begin
    fetch p_cursor into v_is_acquired;
    return v_is_acquired;
exception when sqlstate 'BWL01' then
    close p_cursor;
    return false;
end $$;

create or replace view batchwarden.lock_cursor as
select name::refcursor as cursor, split_part(name, ' ', 3) as key, split_part(name, ' ', 4)::integer as number
from pg_cursors
where name like 'batchwarden lock %';
grant select on batchwarden.lock_cursor to public;

-- pg_locks costs time in proportion to all locks in the server, so a session keeps its own ledger in
-- settings, with entries like " key=+6". Mode 7 is the hold of a run. The ledger has 31 shards, so
-- that a call does not copy all of it. Each shard is two settings, whose names differ by a final t:
--
--   session      the locks that last for the session
--   transaction  the locks that end at commit, then "|", then the session's entries that date from
--                earlier transactions. It is empty until this transaction first uses the shard.
--
-- A rollback reverts settings, but neither session locks nor cursor positions. So each call advances a counter cursor
-- and stores its position in batchwarden.lock_tally. A mismatch reveals a rollback, and the ledger is rebuilt.
create or replace function batchwarden.lock_get_session_setting(p_key bigint) returns text
language sql stable
return 'batchwarden.locks' || to_hex(abs(p_key % 31));

create or replace function batchwarden.lock_get_transaction_setting(p_key bigint) returns text
language sql stable
return batchwarden.lock_get_session_setting(p_key) || 't';

create or replace function batchwarden.lock_entry(p_key bigint, p_mode integer) returns text
language sql stable
return ' ' || pg_catalog.to_hex(p_key) || (case when p_mode > 0 then '=+' else '=-' end || chr(48 + abs(p_mode)));

create or replace function batchwarden.lock_ledger_rebuild() returns text
language plpgsql as $$
declare
    v_counter_cursor refcursor := 'batchwarden ledger tally';
    -- Steps never repeat, or a rollback could restore a setting that matches a newer cursor.
    v_first_step bigint := pg_catalog.date_part('epoch', pg_catalog.clock_timestamp()) * 1e6;
    v_changed_count bigint;
begin
    perform batchwarden.lock_refuse_standby();
    with holds as (
        select key, case when runner then 7 else held end as mode,
               key::text in (select key from batchwarden.lock_cursor) as until_commit, 1 as priority
        from batchwarden.lock_session
        where pid = pg_catalog.pg_backend_pid() and held is not null
        union all
        -- The runner's hold, in case the job has released its parts. The first entry for a key takes precedence.
        select key, 7, false, 2 from batchwarden.lock_holder
        where case when lease is null and backend_pid = pg_catalog.pg_backend_pid()
                   then batchwarden.lock_backend_lives(backend_pid, backend_role, attached_at, backend_name) end
    ), shards as (
        select pg_catalog.abs(key % 31) as shard,
               pg_catalog.string_agg(batchwarden.lock_entry(key, mode), '' order by priority)
                   filter (where not until_commit) as session_entries,
               pg_catalog.string_agg(batchwarden.lock_entry(key, -mode), '') filter (where until_commit) as commit_entries
        from holds group by 1
    ), settings as materialized (
        select batchwarden.lock_get_session_setting(shard) as session_setting, session_entries,
               batchwarden.lock_get_transaction_setting(shard) as transaction_setting, commit_entries,
               nullif(pg_catalog.current_setting(batchwarden.lock_get_transaction_setting(shard), true), '') as previous
        from pg_catalog.generate_series(0, 30) as shard left join shards using (shard)
    )
    select pg_catalog.count(
               case when session_entries is not null or pg_catalog.current_setting(session_setting, true) <> ''
                    then pg_catalog.set_config(session_setting, coalesce(session_entries, ''), false) end)
         + pg_catalog.count(
               case when commit_entries is not null or previous is not null
                    then pg_catalog.set_config(transaction_setting, pg_catalog.concat(
                        commit_entries, '|', coalesce(pg_catalog.split_part(previous, '|', 2), session_entries)), true) end)
    into v_changed_count from settings;

    if exists (select from pg_catalog.pg_cursors where name = v_counter_cursor::text) then
        close v_counter_cursor;
    end if;
    -- A transaction that opened such a cursor cannot be prepared.
    if pg_catalog.current_setting('max_prepared_transactions') = '0' then
        execute pg_catalog.format(
            'declare %I no scroll cursor with hold for select step::text, (step + 1)::text
             from (select pg_catalog.generate_series(%s, %s)) as s (step)', v_counter_cursor, v_first_step, v_first_step + 999);
    end if;
    return pg_catalog.set_config('batchwarden.lock_tally', v_first_step::text, false);
end $$;

-- The mode in which this session holds a lock: negative if it ends at commit, null if not held.
create or replace function batchwarden.lock_held(p_key bigint) returns integer
language plpgsql as $$
declare
    v_counter_cursor refcursor := 'batchwarden ledger tally';
    v_transaction_setting text := batchwarden.lock_get_transaction_setting(p_key);
    v_session_entries text;
    v_step text;
    v_next_step text;
begin
    begin
        fetch v_counter_cursor into v_step, v_next_step;
    exception when invalid_cursor_name or object_not_in_prerequisite_state then
        null;
    end;
    v_step := case when v_step = pg_catalog.current_setting('batchwarden.lock_tally', true)
                   then pg_catalog.set_config('batchwarden.lock_tally', v_next_step, false)
                   else batchwarden.lock_ledger_rebuild() end;
    v_session_entries := coalesce(pg_catalog.current_setting(batchwarden.lock_get_session_setting(p_key), true), '');
    return nullif(pg_catalog.left(pg_catalog.split_part(
        v_session_entries || pg_catalog.split_part(coalesce(
            nullif(pg_catalog.current_setting(v_transaction_setting, true), ''),
            pg_catalog.set_config(v_transaction_setting, '|' || v_session_entries, true)), '|', 1),
        ' ' || pg_catalog.to_hex(p_key) || '=', 2), 2), '');
end $$;

-- Whether this session took the lock in an earlier transaction. Valid after a request for p_key.
create or replace function batchwarden.lock_predates_transaction(p_key bigint) returns boolean
language sql
return strpos(current_setting(batchwarden.lock_get_transaction_setting(p_key), true), ' ' || pg_catalog.to_hex(p_key) || '=+') > 0;
