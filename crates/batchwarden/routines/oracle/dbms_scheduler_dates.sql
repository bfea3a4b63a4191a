-- Oracle's date expressions in the arguments of an action's procedure calls. A DATE is a timestamp, as ora2pg has it.

create or replace function dbms_scheduler.evaluate_sysdate() returns timestamp
language sql stable
return date_trunc('second', statement_timestamp()::timestamp);

create or replace function dbms_scheduler.evaluate_trunc(p_time timestamptz) returns date
language sql stable
return p_time::date;

create or replace function dbms_scheduler.evaluate_trunc(p_time timestamptz, p_format text) returns timestamp
language plpgsql stable strict as $$
declare
    v_field text := '{"yyyy": "year", "year": "year", "yy": "year", "y": "year", "q": "quarter", "month": "month",
        "mon": "month", "mm": "month", "iw": "week", "ddd": "day", "dd": "day", "hh": "hour", "hh12": "hour",
        "hh24": "hour", "mi": "minute"}'::jsonb ->> lower(p_format);
begin
    if v_field is null then
        raise feature_not_supported using message = format('the format %L of trunc is not supported', p_format);
    end if;
    return date_trunc(v_field, p_time::timestamp);
end $$;

create or replace function dbms_scheduler.evaluate_last_day(p_time timestamptz) returns timestamp
language sql stable
return date_trunc('month', p_time::timestamp) + interval '1 month -1 day' + p_time::time;

-- The last day of a month maps to the last day of the other month.
create or replace function dbms_scheduler.evaluate_add_months(p_time timestamptz, p_months numeric) returns timestamp
language sql stable
return case when p_time::date = dbms_scheduler.evaluate_last_day(p_time)::date
            then dbms_scheduler.evaluate_last_day(p_time::timestamp + make_interval(months => trunc(p_months)::integer))
            else p_time::timestamp + make_interval(months => trunc(p_months)::integer) end;

-- Joins p_tokens, a parenthesized argument list, and converts SYSDATE, SYSTIMESTAMP, the functions above when
-- their first argument derives from those, and numbers of days that are added to or subtracted from them.
create or replace function dbms_scheduler.convert_arguments(p_tokens text[]) returns text
language plpgsql immutable as $$
declare
    v_tokens text[] := p_tokens;
    v_token text;
    v_previous_index integer;
    v_depth integer := 0;
    -- By depth, the index of the token before the open parenthesis, until its first argument ends.
    v_function_indexes integer[];
    v_returns_date boolean[];
    v_is_date boolean := false;
    -- The depth of the number of days that is being read, if any.
    v_days_depth integer;
begin
    for v_index in 1 .. cardinality(p_tokens) loop
        v_token := lower(v_tokens[v_index]);
        continue when dbms_scheduler.is_blank(v_token);
        if v_is_date and v_tokens[v_previous_index] in ('+', '-') and v_token ~ '^[0-9.(]' then
            v_tokens[v_previous_index] := v_tokens[v_previous_index] || ' interval ''1 day'' * ';
            v_days_depth := v_depth;
        elsif v_depth = v_days_depth and v_token in ('+', '-', ',', ')') then
            v_days_depth := null;
            v_is_date := true;
        elsif v_is_date and v_tokens[v_previous_index] in ('+', '-') and v_token not in ('+', '-') then
            -- The operand's type is unknown. Integer division would make `trunc(sysdate) + n/24` midnight, with no error.
            v_days_depth := v_depth;
        end if;
        if v_token in (',', ')') and v_function_indexes[v_depth] is not null then
            v_returns_date[v_depth] := v_is_date and v_tokens[v_function_indexes[v_depth]] ~* '^(trunc|add_months|last_day|[(,>])$';
            if v_returns_date[v_depth] and length(v_tokens[v_function_indexes[v_depth]]) > 1 then
                v_tokens[v_function_indexes[v_depth]] := 'dbms_scheduler.evaluate_' || v_tokens[v_function_indexes[v_depth]];
            end if;
            v_function_indexes[v_depth] := null;
        end if;

        if v_token in ('sysdate', 'systimestamp') and v_tokens[v_previous_index] <> '.' then
            v_tokens[v_index] := case v_token when 'sysdate' then 'dbms_scheduler.evaluate_sysdate()' else 'clock_timestamp()' end;
            v_is_date := true;
        elsif v_token = ')' then
            v_is_date := v_returns_date[v_depth];
            v_depth := v_depth - 1;
        elsif v_token not in ('+', '-') then
            v_is_date := false;
            if v_token = '(' then
                v_depth := v_depth + 1;
                v_function_indexes[v_depth] := case when v_tokens[v_previous_index - 1] is distinct from '.' then v_previous_index end;
                v_returns_date[v_depth] := false;
            elsif v_token = '/' and v_days_depth is not null then
                -- Oracle has no integer division.
                v_tokens[v_index] := '* 1.0 /';
            end if;
        end if;
        v_previous_index := v_index;
    end loop;
    return array_to_string(v_tokens, '');
end $$;
