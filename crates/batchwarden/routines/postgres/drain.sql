-- Conversions between a drained table's values and text. The SET clauses make them lossless in any
-- session, and leave the session's own settings in force for the user's SQL.

-- Returns a key column as text, or as "hex:" and its bytes if a round trip through UTF8 would alter it.
create or replace function batchwarden.drain_format_key(p_value anyelement) returns text
language plpgsql stable strict
set search_path = pg_catalog, pg_temp set datestyle = 'ISO' set intervalstyle = 'postgres'
set extra_float_digits = 1 set bytea_output = 'hex' set lc_monetary = 'C'
as $$
declare
    v_text text collate "C" := format('%s', p_value);
begin
    if starts_with(v_text, 'hex:') or (getdatabaseencoding() <> 'UTF8' and v_text ~ $re$[^\x01-\x7f]$re$
        and batchwarden.try_convert_from_utf8(batchwarden.try_convert_to_utf8(v_text)) is distinct from v_text)
    then
        return 'hex:' || encode(convert_to(v_text, getdatabaseencoding()), 'hex');
    end if;
    return v_text;
end $$;

-- The inverse of drain_format_key. The argument p_value only selects the type of the result.
create or replace function batchwarden.drain_parse_key(p_text text, inout p_value anyelement)
language plpgsql stable
set search_path = pg_catalog, pg_temp set intervalstyle = 'postgres' set array_nulls = on set lc_monetary = 'C'
as $$
begin
    p_value := case when starts_with(p_text collate "C", 'hex:')
        then convert_from(decode(substr(p_text, 5), 'hex'), getdatabaseencoding()) else p_text end;
end $$;

-- to_jsonb, with exact floats, binary columns in hex, and ISO dates inside ranges.
create or replace function batchwarden.drain_format_row(p_row anyelement) returns jsonb
language plpgsql stable set datestyle = 'ISO' set extra_float_digits = 1 set bytea_output = 'hex' as $$
begin
    return pg_catalog.to_jsonb(p_row);
end $$;
