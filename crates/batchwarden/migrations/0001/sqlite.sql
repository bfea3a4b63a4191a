-- Task queues: the two tables that differ from PostgreSQL's, whose schema explains their columns.

create table batchwarden.task (
    task_id      integer primary key autoincrement,
    run_at       text not null,
    size         integer not null,
    lane         integer not null,
    priority     integer not null,
    max_attempts integer not null,
    attempts     integer not null default 0,
    crashes      integer not null default 0,
    has_extra    integer not null,
    is_retry     integer not null default 0,
    queue        text not null,
    payload      text
);
create index batchwarden_task_order on batchwarden.task (queue, lane, run_at);

create table batchwarden.task_lease (
    lease_id   integer primary key autoincrement,
    queue      text not null,
    worker     text not null,
    holder     integer not null,
    running    integer not null,
    lease_sec  real not null,
    expires_at text not null,
    doubted    integer not null default 0,
    -- A JSON array that holds each task's row as an array.
    tasks      text not null
);
