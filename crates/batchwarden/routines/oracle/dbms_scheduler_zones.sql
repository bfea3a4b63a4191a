-- The time zone of a job or a schedule.

-- Returns the name of a zone that has the rules of the session's.
create or replace function dbms_scheduler.find_equivalent_zone() returns text
language sql stable
return (select name from pg_timezone_names
        where utc_offset = make_interval(secs => date_part('timezone', now())) and abbrev = to_char(now(), 'TZ')
          and (name = 'UTC' or name ~ '/' and name !~ '^(posix|right)/')
          and not exists (select from generate_series(timestamptz '2000-01-01Z', now() + interval '5 years', interval '120 hours') as sample
                          where sample at time zone name <> sample::timestamp)
        order by name <> 'UTC', name collate "C" limit 1);

-- The session's zone as the calendar names it. In a POSIX zone such as GMT-9 the sign is reversed. `localtime` is a file
-- on the server, which the host of `serve` does not share.
create or replace function dbms_scheduler.session_zone() returns text
language plpgsql stable as $$
declare
    v_zone text := current_setting('TimeZone');
begin
    if v_zone = 'localtime' then
        return coalesce(nullif(current_setting('batchwarden.local_zone', true), ''), set_config(
            'batchwarden.local_zone', coalesce(dbms_scheduler.find_equivalent_zone(), to_char(now(), 'TZH:TZM')), false));
    elsif v_zone ~ '^(<[^>]*>|[A-Za-z]*)[-+]?[0-9:]+$' then
        return to_char(now(), 'TZH:TZM');
    end if;
    return regexp_replace(v_zone, '^posix/', '');
end $$;

-- Parses a start_date. If it ends in a region, or has an offset other than the session's, also returns that zone, as the
-- calendar names it and as a value of the setting TimeZone.
create or replace function dbms_scheduler.parse_start_date(p_text text, out instant timestamptz, out zone text, out time_zone text)
language plpgsql stable as $$
declare
    v_session_zone text := current_setting('TimeZone');
    v_region text := substring(p_text from $re$[0-9]\s+(?:[AaPp][Mm]\s+)?([A-Za-z_]{2,}(?:/[-+\w]+)*)\s*\Z$re$);
    v_offset interval;
begin
    instant := p_text;
    if v_region is not null then
        begin
            time_zone := set_config('TimeZone', v_region, true);
            zone := dbms_scheduler.session_zone();
            instant := p_text::timestamp;
            perform set_config('TimeZone', v_session_zone, true);
            return;
        exception when invalid_parameter_value then
            -- It is an abbreviation such as JST, or no zone at all, such as PM.
            null;
        end;
    end if;
    if p_text ~ '[0-9]' and instant <> p_text::timestamp::timestamptz and instant::timestamp <> p_text::timestamp then
        v_offset := p_text::timestamp - (instant at time zone 'UTC');
        zone := case when v_offset < interval '0' then '-' else '+' end || to_char(greatest(v_offset, -v_offset), 'HH24:MI');
        time_zone := format('<%s>%s', replace(zone, ':', ''), translate(zone, '+-', '-+'));
    end if;
end $$;
