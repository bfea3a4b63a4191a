-- Text in a database whose encoding is not UTF8. batchwarden's sessions use UTF8, so the server
-- rejects any statement whose parameters or results it cannot convert.

-- Returns p_text in UTF8, or null if it has no valid UTF8 form.
create or replace function batchwarden.try_convert_to_utf8(p_text text) returns bytea
language plpgsql stable strict as $$
begin
    return pg_catalog.convert_to(p_text, 'UTF8');
exception when character_not_in_repertoire or untranslatable_character then
    return null;
end $$;

-- Returns the UTF8 text p_bytes in the database's encoding, or null if that has no equivalent.
create or replace function batchwarden.try_convert_from_utf8(p_bytes bytea) returns text
language plpgsql stable strict as $$
begin
    return pg_catalog.convert_from(p_bytes, 'UTF8');
exception when character_not_in_repertoire or untranslatable_character then
    return null;
end $$;

-- p_characters holds UTF8 characters, separated by spaces. Returns those that the database would
-- reject, or store as another character, in the same form.
create or replace function batchwarden.list_unstorable_characters(p_characters bytea) returns bytea
language sql stable strict
return (select coalesce(string_agg(utf8, ' '), '')
        from string_to_table(encode(p_characters, 'escape'), ' ') as escaped, decode(escaped, 'escape') as utf8
        where batchwarden.try_convert_to_utf8(batchwarden.try_convert_from_utf8(utf8)) is distinct from utf8);

-- Replaces each character that has no UTF8 form with its bytes, as {0x81}. That is valid in a JSON
-- string. In SQL_ASCII a character is a byte, so UTF8 sequences are matched explicitly.
create or replace function batchwarden.escape_unconvertible(p_text text) returns text
language plpgsql stable strict set search_path = pg_catalog, pg_temp as $$
declare
    v_character_pattern constant text := case getdatabaseencoding() when 'SQL_ASCII'
        then $re$[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}|.$re$ else '.' end;
begin
    if batchwarden.try_convert_to_utf8(p_text) is not null then
        return p_text;
    end if;
    return (select string_agg(
                case when batchwarden.try_convert_to_utf8(match[1]) is not null then match[1]
                     else '{0x' || upper(encode(convert_to(match[1], getdatabaseencoding()), 'hex')) || '}' end,
                '' order by index)
            from regexp_matches(p_text, $re$[\x01-\x7f]+|$re$ || v_character_pattern, 'g')
                with ordinality as matches (match, index));
end $$;
