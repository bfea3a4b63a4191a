-- Changes to the tables that differ from PostgreSQL's.

-- Every success that follows these runs is still in the history, so the monitor can judge them.
update batchwarden.run as r set closed = false
where closed and (status <> 'CANCELED' or coalesce(exit_code, 0) <> 130) and ended_at >= (
    select datetime(unixepoch() - coalesce(keep_sec, 30 * 86400), 'unixepoch')
    from batchwarden.job j where j.job_name = r.job_name);
