-- Detects rows of lock_holder that a REPEATABLE READ or SERIALIZABLE snapshot cannot see. While a
-- holder has no session, its row is all that excludes other callers.

create or replace function batchwarden.lock_get_bucket(p_key bigint) returns integer
language sql immutable parallel safe
return (p_key >> 4 & 1023)::integer;

-- Each grant and conversion writes a new version of its bucket's row.
create or replace function batchwarden.lock_count_grant() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    update batchwarden.lock_bucket set grant_count = grant_count + 1
    where bucket = batchwarden.lock_get_bucket(new.key);
    return null;
end $$;
-- Otherwise a reader could attach it to a temporary table, and so update lock_bucket.
revoke execute on function batchwarden.lock_count_grant() from public;

create or replace trigger count_grant after insert or update of mode on batchwarden.lock_holder
for each row when (new.holder > 0) execute function batchwarden.lock_count_grant();

-- Whether a hold other than p_own conflicts with p_mode, and was granted or converted after this transaction's
-- snapshot. lock_is_leased checks the conflicting holds that the snapshot shows.
--
-- currtid2 finds a row's latest version, so an unchanged bucket gives the result without a write. Otherwise probe rows
-- are inserted and rolled back, since a constraint sees every committed row.
create or replace function batchwarden.lock_has_invisible_hold(p_key bigint, p_mode integer, p_own bigint)
returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    -- NL conflicts with nothing, and only SQL sessions take numbered locks.
    if p_mode = 1 or p_key >> 36 = batchwarden.lock_id_key(0) >> 36 or (
        select currtid2('batchwarden.lock_bucket', ctid) = ctid from batchwarden.lock_bucket
        where bucket = batchwarden.lock_get_bucket(p_key))
    then
        return false;
    elsif current_setting('transaction_read_only') = 'on' then
        raise serialization_failure using
            message = 'the lock may have been granted after this read-only transaction took its snapshot',
            hint = 'Retry the transaction, or take the lock before it begins.';
    end if;
    begin
        perform set_config('lock_timeout', '0', true);
        insert into batchwarden.lock_holder (holder, key, name, mode, host, pid, since, probed_holders)
        select -(pg_backend_pid() * 8::bigint + held_mode), p_key, '', held_mode, '', 0, now(),
               '{(,)}'::int8multirange - int8multirange(int8range(p_own, p_own + 1)) - coalesce(
                   (select range_agg(int8range(holder, holder + 1)) from batchwarden.lock_holder
                    where key = p_key and batchwarden.lock_conflicts(mode, p_mode)), '{}')
        from generate_series(2, 6) as held_mode
        where batchwarden.lock_conflicts(held_mode, p_mode)
        on conflict do nothing;
        raise sqlstate 'BWL00';
    exception
        when sqlstate 'BWL00' then
            return false;
        when serialization_failure then
            return true;
    end;
end $$;

-- Also true for READ UNCOMMITTED, which only costs a redundant check.
create or replace function batchwarden.lock_has_fixed_snapshot() returns boolean
language sql stable
return current_setting('transaction_isolation') <> 'read committed';
