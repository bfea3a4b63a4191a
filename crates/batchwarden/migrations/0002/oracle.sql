-- Changes to the objects of the dbms_* schemas.

alter table dbms_scheduler.object add column if not exists job_class text;
alter table dbms_scheduler.object drop constraint object_kind_check,
    add constraint object_kind_check check (kind in ('job', 'program', 'schedule', 'job class'));
create sequence if not exists dbms_scheduler.job_name_suffix;
grant usage on sequence dbms_scheduler.job_name_suffix to public;

-- start_date becomes polymorphic, and these gain optional parameters.
drop procedure if exists
    dbms_scheduler.create_job(
        text, text, text, numeric, timestamptz, text, timestamptz, text, boolean, boolean, text, text, text, text),
    dbms_scheduler.create_schedule(text, timestamptz, text, timestamptz, text),
    dbms_scheduler.define_program_argument(text, numeric, text, text, anycompatible),
    dbms_scheduler.enable(text),
    dbms_scheduler.disable(text, boolean),
    dbms_scheduler.stop_job(text, boolean),
    dbms_scheduler.drop_job(text, boolean, boolean);
