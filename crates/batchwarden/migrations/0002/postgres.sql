-- A publication rejects updates and deletes on a table with no replica identity. These tables have
-- no primary key. The full identity adds to the WAL only when wal_level is logical.
alter table batchwarden.schema_version replica identity full;
alter table batchwarden.lock_name replica identity full;
alter table batchwarden.task replica identity full;
alter table batchwarden.task_error replica identity full;
alter table batchwarden.queue_count replica identity full;

-- define_job gains the parameter every_date, and record_job takes a row of job.
drop function if exists batchwarden.define_job(
    text, text, text, text, text, text, interval, interval, interval, interval, integer, text, interval, interval);
drop function if exists batchwarden.record_job(
    text, text, text, text, text, text, text, float8, float8, float8, float8, bigint, text, float8, float8, float8);

-- Every success that follows these runs is still in the history, so the monitor can judge them.
update batchwarden.run as r set closed = false
where closed and (status <> 'CANCELED' or coalesce(exit_code, 0) <> 130) and ended_at >= (
    select now() - make_interval(secs => coalesce(keep_sec, 30 * 86400))
    from batchwarden.job j where j.job_name = r.job_name);

-- Lets a transaction detect holds that are newer than its snapshot; see lock_snapshot.sql. Only a
-- probe row, which is never committed, sets probed_holders, so real rows never conflict.
alter table batchwarden.lock_holder add column probed_holders int8multirange;
alter table batchwarden.lock_holder add constraint lock_holder_probe exclude using gist (
    int8range(key + mode, key + mode + 1) with &&,
    (coalesce(probed_holders, int8multirange(int8range(holder, holder + 1)))) with &&);
create table batchwarden.lock_bucket (
    bucket      integer primary key,
    grant_count bigint not null default 0
) with (fillfactor = 50);
insert into batchwarden.lock_bucket (bucket) select generate_series(0, 1023);

-- Written by finish_success of a nested run in the job's own transaction, and deleted by the runner.
create table batchwarden.nested_success (
    run_id      bigint primary key,
    finished_at timestamptz not null
);

-- Parameter types for overloads of the logging calls. Overload resolution prefers no domain; see logging.sql.
create domain batchwarden.text_argument as text;
create domain batchwarden.timestamp_argument as timestamptz;

-- The data is compressed already.
alter table batchwarden.log_chunk alter column data set storage external;
