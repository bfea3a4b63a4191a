-- The tables of DBMS_SCHEDULER.

create schema if not exists dbms_scheduler;
grant usage on schema dbms_scheduler to public;

-- Column defaults and policies depend on these two functions. The routines replace their bodies.
create or replace function dbms_scheduler.login() returns regrole
language sql stable
return case when current_user::text in (session_user::text, current_setting('role'))
            then to_regrole(quote_ident(session_user)) end;

create or replace function dbms_scheduler.session_zone() returns text
language sql stable
return case when current_setting('TimeZone') ~ '^(<[^>]*>|[A-Za-z]*)[-+]?[0-9:]+$' then to_char(now(), 'TZH:TZM')
            else regexp_replace(current_setting('TimeZone'), '^posix/', '') end;

-- As in Oracle, a role's jobs, programs and schedules share one set of names.
create table if not exists dbms_scheduler.object (
    -- Not a name, which a new role could take once this one is dropped.
    owner               regrole not null default dbms_scheduler.login(),
    name                text not null,
    kind                text not null check (kind in ('job', 'program', 'schedule')),
    enabled             boolean not null default false,
    comments            text,

    action_type         text,
    action              text,
    number_of_arguments integer not null default 0 check (number_of_arguments between 0 and 100),
    -- Both by position. A program's values are its defaults.
    argument_names      jsonb not null default '{}',
    argument_values     jsonb not null default '{}',
    search_path         text not null default current_setting('search_path'),
    program_name        text,

    start_date          timestamptz check (start_date between '1900-01-02Z' and '2299-12-30Z'),
    repeat_interval     text check (octet_length(repeat_interval) <= 16384),
    end_date            timestamptz,
    zone                text not null default dbms_scheduler.session_zone(),
    schedule_name       text,

    auto_drop           boolean not null default true,
    max_runs            integer check (max_runs > 0),
    max_failures        integer check (max_failures > 0),
    max_run_duration    interval check (max_run_duration between '1 second' and '100 years'),
    schedule_limit      interval check (schedule_limit between '1 second' and '100 years'),
    restartable         boolean not null default false,
    job_priority        integer not null default 3 check (job_priority between 1 and 5),
    -- The setting TimeZone for the job's session.
    time_zone           text not null default current_setting('TimeZone'),

    -- When the job was enabled or its times last changed.
    since               timestamptz,
    -- Set until a `serve`, which alone reads calendars, has found the first slot from this time on.
    plan_from           timestamptz,
    -- A random number that changes with whatever `serve` keeps in memory.
    revision            bigint not null default 0,
    -- The state in which it disabled itself.
    ended_as            text,
    run_count           bigint not null default 0,
    failure_count       bigint not null default 0,
    failures_in_a_row   bigint not null default 0,
    last_start_date     timestamptz,
    last_run_duration   interval,
    primary key (owner, name)
);
create unique index if not exists object_job on dbms_scheduler.object (name) where kind = 'job';
create index if not exists object_program on dbms_scheduler.object (owner, program_name) where program_name is not null;
create index if not exists object_schedule on dbms_scheduler.object (owner, schedule_name) where schedule_name is not null;

-- Whoever may run jobs may make them, whether that right was granted before this script or after.
alter table dbms_scheduler.object enable row level security;
drop policy if exists own on dbms_scheduler.object;
create policy own on dbms_scheduler.object
    using (owner = dbms_scheduler.login())
    with check (owner = dbms_scheduler.login() and has_table_privilege('batchwarden.job'::regclass, 'insert'));
grant select, insert, update, delete on dbms_scheduler.object to public;

-- Whose each run was, which outlasts its job.
create table if not exists dbms_scheduler.log (
    run_id bigint primary key references batchwarden.run on delete cascade,
    owner  regrole not null,
    -- Set on a MISSED row whose slots `serve` has yet to count: the rule under which they were due.
    uncounted_rule text
);
create index if not exists log_uncounted on dbms_scheduler.log (owner) where uncounted_rule is not null;
alter table dbms_scheduler.log enable row level security;
drop policy if exists own on dbms_scheduler.log;
create policy own on dbms_scheduler.log using (owner = dbms_scheduler.login());
grant select, delete, update (uncounted_rule) on dbms_scheduler.log to public;

-- The names that a jobs file or a program's scheduler has ever had. A runtime role can retire such a
-- job, or delete its rows, but has no right to this table.
create table if not exists dbms_scheduler.reserved_name (job_name text primary key);
insert into dbms_scheduler.reserved_name
select job_name from batchwarden.job left join batchwarden.timing using (job_name)
where source = 'file' or (source <> 'sql' and origin is not null) on conflict do nothing;
