-- set_attribute and set_attribute_null.

-- Whether setting p_attribute of an object of p_kind to p_value needs no change: the attribute has no meaning on
-- PostgreSQL, or it is unsupported and p_value turns it off.
create or replace function dbms_scheduler.is_ignored_attribute(p_kind text, p_attribute text, p_value text) returns boolean
language sql immutable
return p_attribute = any (case p_kind
        when 'job class' then '{logging_level, log_history, resource_consumer_group, service}'::text[]
        when 'program' then '{nls_env}'
        when 'job' then '{allow_runs_in_restricted_mode, database_role, instance_id, instance_stickiness, job_style, job_weight,
                          logging_level, nls_env, restart_on_recovery, stop_on_window_close, store_output}' end)
    or p_kind in ('job', 'program') and lower(coalesce(p_value, 'false')) in ('false', '0') and p_attribute = any (
        '{credential_name, destination, destination_name, detached, event_spec, follow_default_timezone, parallel_instances,
          raise_events}');

create or replace procedure dbms_scheduler.update_attribute(p_name text, p_attribute text, p_value text)
language plpgsql as $$
declare
    v_object dbms_scheduler.object := dbms_scheduler.own(p_name);
    v_attribute text := lower(trim(p_attribute));
    v_value text := nullif(p_value, '');
    v_known_attributes text[] := string_to_array(case v_object.kind
        when 'program' then 'program_type program_action number_of_arguments comments'
        when 'schedule' then 'start_date repeat_interval end_date comments'
        when 'job class' then 'comments'
        else 'job_type job_action number_of_arguments program_name start_date repeat_interval end_date schedule_name job_class '
             'auto_drop comments max_runs max_failures max_run_duration schedule_limit restartable restart_on_failure job_priority'
        end, ' ');
    v_column text := case when v_attribute ~ '_type$' then 'action_type'
                          when v_attribute ~ '_action$' then 'action'
                          when v_attribute = 'restart_on_failure' then 'restartable' else v_attribute end;
    v_changes jsonb := jsonb_build_object(v_column, v_value);
begin
    if dbms_scheduler.is_ignored_attribute(v_object.kind, v_attribute, v_value) then
        if v_attribute = 'restart_on_recovery' and lower(v_value) = 'true' then
            raise warning 'restart_on_recovery has no effect: a lost run of job % raises an alert, and is not repeated', v_object.name;
        end if;
        return;
    elsif v_attribute = 'enabled' then
        call dbms_scheduler.set_enabled(p_name, v_value::boolean is true, v_value::boolean);
        return;
    elsif (v_attribute = any (v_known_attributes)) is not true then
        raise feature_not_supported using message = format('the %s attribute %s is not supported', v_object.kind, p_attribute),
            hint = format('These are: %s.', array_to_string(v_known_attributes, ', '));
    end if;

    if v_value is null then
        execute format('update dbms_scheduler.object set %I = default where (owner, name) = ($1, $2)', v_column)
        using v_object.owner, v_object.name;
        return;
    elsif v_column = 'start_date' then
        select jsonb_strip_nulls(jsonb_build_object(v_column, instant, 'zone', zone, 'time_zone', time_zone))
        into v_changes from dbms_scheduler.parse_start_date(v_value);
    elsif v_column = 'job_class' then
        v_changes := jsonb_build_object(v_column, dbms_scheduler.fold_class_name(v_value));
    elsif v_column = 'program_name' then
        v_changes := jsonb_build_object(v_column, (dbms_scheduler.own(v_value, 'program')).name,
                                        'action_type', null, 'action', null, 'number_of_arguments', 0);
    elsif v_column = 'schedule_name' then
        v_changes := jsonb_build_object(v_column, (dbms_scheduler.own(v_value, 'schedule')).name,
                                        'start_date', null, 'repeat_interval', null, 'end_date', null);
    end if;
    execute format('update dbms_scheduler.object set (%1$s) = (select %1$s from jsonb_populate_record($1, $2))
                    where (owner, name) = (($1).owner, ($1).name)',
                   (select string_agg(quote_ident(key), ', ') from jsonb_object_keys(v_changes) as key))
    using v_object, v_changes;
end $$;

create or replace procedure dbms_scheduler.set_attribute(name text, attribute text, value anycompatible)
language plpgsql as $$
begin
    if dbms_scheduler.forward_call('set_attribute', jsonb_build_object(
        'name', name, 'attribute', attribute, 'value', dbms_scheduler.text_of(value)))
    then
        return;
    end if;
    call dbms_scheduler.update_attribute(name, attribute, dbms_scheduler.text_of(value));
end $$;

create or replace procedure dbms_scheduler.set_attribute_null(name text, attribute text)
language plpgsql as $$
begin
    if dbms_scheduler.forward_call('set_attribute_null', jsonb_build_object('name', name, 'attribute', attribute)) then
        return;
    end if;
    call dbms_scheduler.update_attribute(name, attribute, null);
end $$;
