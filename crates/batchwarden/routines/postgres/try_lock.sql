-- Locks by name, for SQL callers.

-- Validates p_name, stores it for p_keep seconds if a write is safe in the caller's transaction, and returns its key.
-- The lookup must use the index on key, since one transaction can add thousands of names.
create or replace function batchwarden.lock_named(p_name text, p_keep double precision default 864000) returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    v_key bigint := batchwarden.lock_key(p_name);
    v_retention interval := least(greatest(p_keep, 60), 1e9) * interval '1 second';
begin
    if coalesce(octet_length(convert_to(p_name, 'UTF8')), 0) not between 1 and @MAX_LOCK_NAME_BYTES@ then
        raise invalid_parameter_value using message = 'a lock name must be 1 to @MAX_LOCK_NAME_BYTES@ bytes long';
    elsif starts_with(p_name collate "C", 'ORA$') then
        raise invalid_parameter_value using message = 'lock names that begin with ORA$ are reserved';
    end if;
    if current_setting('transaction_read_only') = 'on' or current_setting('transaction_isolation') = 'serializable' then
        return v_key;
    end if;
    perform from batchwarden.lock_name where key = v_key and expires_at - v_retention / 2 > now();
    if not found then
        insert into batchwarden.lock_name values (v_key, p_name, now() + v_retention);
        if current_setting('transaction_isolation') = 'read committed' then
            delete from batchwarden.lock_name where ctid = any (array(
                select ctid from batchwarden.lock_name
                where expires_at < now() and key not in (select key from batchwarden.lock_part)
                order by expires_at limit 100 for update skip locked));
        end if;
    end if;
    return v_key;
end $$;

-- Takes a lock exclusively. False also if the session has held it since an earlier transaction: a
-- pooled session may have served another client then. A runner's session is never shared.
create or replace function batchwarden.try_lock(
    name text, timeout double precision default 0, release_on_commit boolean default false)
returns boolean
language plpgsql as $$
declare
    v_key bigint := batchwarden.lock_named(name);
    v_timeout double precision := least(timeout, 1e9);
    v_result integer;
begin
    if (timeout >= 0 and timeout <> 'NaN' and release_on_commit is not null) is not true then
        raise invalid_parameter_value using
            message = 'timeout must be 0 or more seconds, and release_on_commit true or false';
    end if;
    v_result := batchwarden.lock_request(v_key, 6, v_timeout, release_on_commit);
    if batchwarden.lock_predates_transaction(v_key) and v_result in (0, 4)
        and (batchwarden.lock_held(v_key) = 7 and batchwarden.runner_owns_session()) is not true
    then
        -- The result 0 was for the substitute key of a run's hold.
        perform batchwarden.lock_release(v_key) where v_result = 0;
        return false;
    elsif v_result = 4 then
        v_result := batchwarden.lock_convert(v_key, 6, v_timeout);
    end if;
    return v_result = 0;
end $$;

-- Releases a lock. False if this session did not hold it.
create or replace function batchwarden.unlock(name text) returns boolean
language sql
return batchwarden.lock_release(batchwarden.lock_key(coalesce(name, ''))) = 0;
