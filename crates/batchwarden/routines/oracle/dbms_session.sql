-- Oracle's session labels and progress reports. Each label is kept in a setting, and together they make application_name.

create schema if not exists dbms_session;
create schema if not exists dbms_application_info;
grant usage on schema dbms_session, dbms_application_info to public;

create or replace function dbms_session.label(kind text) returns text
language sql stable
return nullif(current_setting('batchwarden.label_' || kind, true), '');

-- The name is truncated and converted to ASCII here, since server versions differ in that, and send a notice.
create or replace procedure dbms_session.set_label(kind text, value text, longest integer)
language plpgsql as $$
declare
    v_name text;
begin
    perform pg_catalog.set_config('batchwarden.label_' || kind, coalesce(pg_catalog.left(value, longest), ''), false);
    v_name := pg_catalog.concat_ws(' / ', dbms_session.label('module'), dbms_session.label('action'),
                                   dbms_session.label('client_id'), dbms_session.label('client_info'));
    v_name := pg_catalog.left(pg_catalog.regexp_replace(v_name, '[^ -~]', '?', 'g'), 63);
    perform pg_catalog.set_config('application_name', nullif(v_name, ''), false);
end $$;

create or replace procedure dbms_session.set_identifier(client_id text)
language plpgsql as $$
begin
    call dbms_session.set_label('client_id', client_id, 64);
end $$;

create or replace procedure dbms_session.clear_identifier()
language plpgsql as $$
begin
    call dbms_session.set_identifier(null);
end $$;

create or replace procedure dbms_application_info.set_action(action_name text)
language plpgsql as $$
begin
    call dbms_session.set_label('action', action_name, 32);
end $$;

create or replace procedure dbms_application_info.set_module(module_name text, action_name text)
language plpgsql as $$
begin
    call dbms_session.set_label('module', module_name, 48);
    call dbms_application_info.set_action(action_name);
end $$;

create or replace procedure dbms_application_info.set_client_info(client_info text)
language plpgsql as $$
begin
    call dbms_session.set_label('client_info', client_info, 64);
end $$;

create or replace function dbms_application_info.set_session_longops_nohint() returns integer
language sql immutable parallel safe
return -1;

-- Records a beat of the session's current run, if it has one. An INOUT argument cannot be cast, so rindex and slno
-- have two independent polymorphic types. Neither they nor target and context identify anything here.
create or replace procedure dbms_application_info.set_session_longops(
    inout rindex anyelement, inout slno anycompatible, op_name text default null, target double precision default 0,
    context double precision default 0, sofar double precision default 0, totalwork double precision default 0,
    target_desc text default null, units text default null)
language plpgsql as $$
declare
    v_run_id bigint;
    v_stack text;
begin
    rindex := 0;
    slno := 0;
    if pg_catalog.has_schema_privilege('batchwarden', 'usage') then
        v_run_id := batchwarden.log_get_current_run();
    end if;
    if v_run_id is not null then
        get diagnostics v_stack = pg_context;
        perform batchwarden.log_report_progress(
            v_stack, v_run_id, op_name,
            pg_catalog.concat_ws(': ', nullif(target_desc, ''), pg_catalog.concat_ws(
                ' ', sofar::numeric, 'of ' || nullif(totalwork, 0)::numeric, nullif(units, ''))),
            sofar::bigint, nullif(totalwork, 0)::bigint);
    end if;
end $$;
