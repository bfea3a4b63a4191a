-- All holds and waits. For a SQL session, host is the client address, pid is the backend's, holder is the negated pid,
-- and the grant time is unknown.
--
-- pg_locks shows a client's parts before its row is committed, and briefly after it is deleted. To distinguish them
-- from a SQL session's, an internal session holds a marker lock, and its parts are omitted. A role that may see the
-- session's state sees them once that state is five seconds old.
create or replace view batchwarden.lock_claim as
with parts as materialized (
    select * from batchwarden.lock_session where held is not null or wanted is not null
), internal_session as materialized (
    select pid from pg_locks
    where locktype = 'advisory' and classid = @MARKER_LOCK_CLASS@ and objid = 4294967295 and objsubid = 2
), session as materialized (
    select s.key, s.pid as backend_pid, s.held, s.wanted, w.name, w.converts, w.within,
           coalesce(w.host, a.client_hostname, host(a.client_addr), case a.client_port when -1 then 'local' end,
                    'unknown') as host,
           coalesce(w.pid, s.pid) as pid, w.pid is null as sql_session, coalesce(w.since, s.waiting_since) as since,
           w.pid is null and coalesce(a.state_change > statement_timestamp() - interval '5 s', true)
               and s.pid in (select pid from internal_session) as is_transient
    from parts as s left join pg_stat_activity as a using (pid)
    left join batchwarden.lock_waiter as w on w.backend_pid = s.pid and w.key = s.key and s.wanted is not null
), claim as (
    select key, name, mode, 'held' as standing, holder, host, pid, false as sql_session, since,
           '{}'::bigint[] as within
    from batchwarden.lock_holder
    where case when lease is null then batchwarden.is_alive(holder) else expires_at > statement_timestamp() end
       or (backend_pid, key) in (select backend_pid, key from session where held is not null)
    union all
    select key, name, held, 'held', -backend_pid, host, pid, sql_session, null, '{}'
    from session as s
    where held is not null and not is_transient
      and (s.backend_pid, s.key) not in (select coalesce(backend_pid, 0), key from batchwarden.lock_holder)
      and (s.backend_pid, s.key # 16) not in (select backend_pid, key from batchwarden.lock_holder where lease is null)
    union all
    select key, name, wanted, case when held is null and converts is null then 'queued' else 'converting' end,
           coalesce(converts, -backend_pid), host, pid, sql_session, since,
           coalesce(within, -backend_pid::bigint
                            || array(select holder from batchwarden.lock_holder where backend_pid = s.backend_pid))
    from session as s
    -- A client that has been granted the lock keeps its waiter's part until it has written its lease.
    where wanted is not null and not is_transient and (sql_session or held is null or converts is not null)
)
select key,
       coalesce(max(name) over (partition by key),
                (select name from batchwarden.lock_name as n where n.key = claim.key limit 1),
                case when key >> 36 = batchwarden.lock_id_key(0) >> 36
                     then '#' || (key - batchwarden.lock_id_key(0)) / 16
                     else '?' || lpad(to_hex(key), 16, '0') end) as name,
       (array['nl', 'ss', 'sx', 's', 'ssx', 'x'])[mode] as mode, standing, holder,
       host, pid, sql_session, since, within
from claim;
