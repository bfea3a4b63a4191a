-- The server-side functions of task queues.

-- Adds the JSON texts in p_payloads, separated by a control character that JSON cannot contain. Returns the last id, or
-- null if p_unique_key is in use. A key requires a single payload.
create or replace function batchwarden.add_tasks(
    p_queue text, p_payloads text, p_run_at timestamptz, p_priority bigint, p_max_attempts bigint,
    p_unique_key text
) returns bigint language plpgsql as $$
declare
    v_task_id bigint;
    v_ignored text;
begin
    -- Each expression is initialized once per transaction, so the single-task path has few.
    if strpos(p_payloads, chr(@PAYLOAD_SEPARATOR@)) = 0 then
        if octet_length(p_payloads) > @MAX_INLINE_BYTES@ or p_unique_key is not null then
            insert into batchwarden.task_extra (task_id, queue, unique_key, payload)
            values (nextval('batchwarden.task_id'), p_queue, p_unique_key,
                    case when octet_length(p_payloads) > @MAX_INLINE_BYTES@ then p_payloads end)
            on conflict do nothing returning task_id into v_task_id;
            if not found then
                return null;
            end if;
        end if;
        insert into batchwarden.task
            (task_id, run_at, size, lane, priority, max_attempts, has_extra, queue, payload)
        values (coalesce(v_task_id, nextval('batchwarden.task_id')), greatest(p_run_at, statement_timestamp()),
                octet_length(p_payloads), -p_priority, p_priority, p_max_attempts, v_task_id is not null,
                p_queue, case when octet_length(p_payloads) <= @MAX_INLINE_BYTES@ then p_payloads end)
        returning task_id into v_task_id;
    else
        with given as (
            select nextval('batchwarden.task_id') as id, octet_length(payload) as size, payload
            from unnest(string_to_array(p_payloads collate "C", chr(@PAYLOAD_SEPARATOR@))) as payload
        ), large as (
            insert into batchwarden.task_extra (task_id, queue, payload)
            select id, p_queue, payload from given where size > @MAX_INLINE_BYTES@
        )
        insert into batchwarden.task
            (task_id, run_at, size, lane, priority, max_attempts, has_extra, queue, payload)
        select id, (select greatest(p_run_at, statement_timestamp())), size, -p_priority, p_priority,
               p_max_attempts, size > @MAX_INLINE_BYTES@, p_queue, case when size <= @MAX_INLINE_BYTES@ then payload end
        from given;
        v_task_id := currval('batchwarden.task_id');
    end if;
    -- Notifying transactions commit serially. So of those that began in the same 10 ms, one at a time notifies, and the
    -- woken workers poll again for the others' tasks. A transaction that has notified takes no further lock, or one
    -- that enqueues to thousands of queues would fill the server's lock table.
    if current_setting('batchwarden.has_notified', true) = 'on' then
        v_ignored := pg_notify('batchwarden_queue', p_queue);
    elsif pg_try_advisory_xact_lock(
        1650553969, hashtext(p_queue) # hashfloat8(floor(date_part('epoch', now()) * 100))
    ) then
        -- An assignment is much cheaper than `perform`.
        v_ignored := pg_notify('batchwarden_queue', p_queue)::text
            || set_config('batchwarden.has_notified', 'on', true);
    end if;
    return v_task_id;
end $$;

-- Adds a task in the caller's transaction. Returns its id, or null if the unique key is taken.
create or replace function batchwarden.enqueue(
    queue text, payload jsonb default '{}', run_at timestamptz default null,
    priority integer default 0, max_attempts integer default @DEFAULT_MAX_ATTEMPTS@, unique_key text default null
) returns bigint language plpgsql as $$
declare
    v_payload text := payload::text;
    v_error_message text := case
        when queue is null or octet_length(queue) not between 1 and @MAX_QUEUE_NAME_BYTES@ or queue ~ $re$[\x01-\x1f\x7f]$re$
            then 'a queue''s name must have 1 to @MAX_QUEUE_NAME_BYTES@ bytes and no control character'
        when payload is null then 'the payload is SQL null; give a JSON value, such as ''{}'''
        when octet_length(v_payload) > (@MAX_PAYLOAD_MIB@ << 20)
            then 'the payload is larger than @MAX_PAYLOAD_MIB@ MiB; store it elsewhere and enqueue a reference'
        when run_at >= '9999-01-01Z' then 'run_at must be before the year 9999'
        when priority not between -@MAX_PRIORITY@ and @MAX_PRIORITY@ then 'priority must be from -@MAX_PRIORITY@ to @MAX_PRIORITY@'
        when max_attempts not between 1 and @MAX_ATTEMPTS@ then 'max_attempts must be from 1 to @MAX_ATTEMPTS@'
        when octet_length(unique_key) not between 1 and @MAX_UNIQUE_KEY_BYTES@
            then 'a unique key must have 1 to @MAX_UNIQUE_KEY_BYTES@ bytes'
        when getdatabaseencoding() = 'UTF8' then null
        when batchwarden.try_convert_to_utf8(concat_ws(' ', queue, v_payload, unique_key)) is null
            then 'queue, payload or unique_key has a character with no UTF8 form, which no worker could read'
    end;
begin
    if v_error_message is not null then
        raise invalid_parameter_value using message = v_error_message;
    end if;
    return batchwarden.add_tasks(
        queue, v_payload, run_at, coalesce(priority, 0), coalesce(max_attempts, @DEFAULT_MAX_ATTEMPTS@), unique_key);
end $$;

-- Moves up to p_most due tasks of one lane into a new lease, starting after the given position. A payload in task_extra
-- is returned empty, for the caller to read. The settings force an index scan regardless of statistics.
create or replace function batchwarden.claim_tasks(
    p_queue text, p_worker text, p_holder bigint, p_lease_sec double precision,
    p_most bigint, p_free bigint, p_most_bytes bigint, p_everything boolean,
    inout lane bigint, inout run_at timestamptz, inout task_id bigint,
    out lease_id bigint, out heads bytea, out payloads text, out has_extra boolean,
    out limited boolean, out due_in double precision
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
set plan_cache_mode = force_generic_plan
as $$
declare
    v_due_before timestamptz := case when p_everything then 'infinity' else statement_timestamp() end;
    v_key bigint := batchwarden.queue_key(p_queue);
    v_lane smallint := lane;
    v_run_at timestamptz := coalesce(run_at, '-infinity');
    v_task_id bigint := task_id;
    v_is_paused boolean;
    v_max_running bigint;
    v_batch_size bigint;
    v_batch_bytes bigint;
    v_row_ids tid[];
    v_tasks batchwarden.task[];
begin
    select q.paused, q.max_running into v_is_paused, v_max_running
    from batchwarden.queue q where q.queue = p_queue and not p_everything;
    limited := v_max_running is not null;
    if v_is_paused then
        return;
    elsif limited then
        -- The row lock serializes claims, so the following count includes the previous claim.
        perform from batchwarden.queue q where q.queue = p_queue for no key update;
        select least(p_most, p_free, v_max_running - coalesce(sum(l.running), 0)) into p_most
        from batchwarden.task_lease l where l.queue = p_queue;
    end if;

    <<lanes>>
    while p_most > 0 loop
        select t.lane, t.run_at, t.task_id into v_lane, v_run_at, v_task_id
        from batchwarden.task t
        where batchwarden.queue_key(t.queue) = v_key and t.queue = p_queue and (t.lane, t.run_at, t.task_id) > (v_lane, v_run_at, v_task_id)
        order by t.lane, t.run_at, t.task_id limit 1;
        exit when not found;
        v_batch_size := case when v_lane < -@MAX_PRIORITY@ then 1 else p_most end;
        while v_run_at <= v_due_before loop
            select array_agg(c.ctid), array_agg(c.task), sum(c.size), bool_or(c.has_extra),
                   string_agg(int8send(c.task_id) || int4send(c.attempts * 65536 + c.max_attempts), ''),
                   string_agg(coalesce(c.payload, ''), chr(@PAYLOAD_SEPARATOR@)), max(c.run_at)
            into v_row_ids, v_tasks, v_batch_bytes, has_extra, heads, payloads, run_at
            from (
                select t.ctid, t as task, t.task_id, t.run_at, t.size, t.has_extra, t.attempts, t.max_attempts, t.payload from batchwarden.task t
                where batchwarden.queue_key(t.queue) = v_key and t.queue = p_queue and t.lane = v_lane
                  and (t.run_at, t.task_id) >= (v_run_at, v_task_id) and t.run_at <= v_due_before
                order by t.run_at, t.task_id limit v_batch_size for update skip locked
            ) c;
            exit when v_row_ids is null;
            exit lanes when v_batch_bytes <= p_most_bytes or v_batch_size = 1;
            v_batch_size := greatest(1, cardinality(v_row_ids) * p_most_bytes / v_batch_bytes);
        end loop;
        due_in := least(due_in, date_part('epoch', v_run_at - statement_timestamp()));
        v_run_at := 'infinity';
    end loop;
    if v_row_ids is null then
        return;
    end if;

    delete from batchwarden.task t where t.ctid = any (v_row_ids);
    insert into batchwarden.task_lease as l (queue, worker, holder, running, lease_sec, expires_at, tasks)
    values (p_queue, p_worker, p_holder, cardinality(v_row_ids), p_lease_sec,
            batchwarden.plus(clock_timestamp(), p_lease_sec), v_tasks)
    returning l.lease_id into lease_id;
    lane := v_lane;
    task_id := (v_tasks[cardinality(v_tasks)]).task_id;
end $$;

-- Marks a task done in the caller's transaction, or aborts that if p_holder has lost the lease. The key-share lock
-- permits renewals, and blocks the lease's deletion.
create or replace function batchwarden.complete_task(p_lease_id bigint, p_holder bigint, p_task_id bigint)
returns bigint language plpgsql set enable_seqscan = off as $$
begin
    insert into batchwarden.task_outcome (lease_id, task_id, fate)
    select l.lease_id, p_task_id, 'done' from batchwarden.task_lease l
    where l.lease_id = p_lease_id and l.holder = p_holder for key share
    on conflict do nothing;
    if not found then
        raise sqlstate '@LEASE_LOST_SQLSTATE@' using message = 'the task is no longer this worker''s';
    end if;
    return p_task_id;
end $$;
