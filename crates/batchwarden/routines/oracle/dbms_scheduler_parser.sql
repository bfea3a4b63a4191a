-- Converts an action, as Oracle users write it, to PL/pgSQL. Valid PL/pgSQL keeps its meaning and its line numbers.

-- Splits p_text into words, literals, quoted names, comments, whitespace and single punctuation characters.
-- A q'[...]' literal becomes a standard one.
create or replace function dbms_scheduler.split_tokens(p_text text) returns setof text
language plpgsql stable strict set search_path = pg_catalog, pg_temp as $$
declare
    v_word_pattern constant text := $re$[^\s!-/:-@[-^`{-~]+$re$;
    -- Scanning by character position would be quadratic in a multibyte encoding.
    v_atoms text[] := array(select match[1] from regexp_matches(p_text collate "C", v_word_pattern || e'|[ \t]+|.', 'g') as match);
    v_count integer := cardinality(v_atoms);
    v_first integer := 1;
    v_last integer;
    v_atom text;
    v_next text;
    v_depth integer;
    v_has_escapes boolean;
    v_delimiter text;
    v_parts text[];
begin
    while v_first <= v_count loop
        v_atom := v_atoms[v_first];
        v_next := v_atoms[v_first + 1];
        v_last := v_first;
        v_delimiter := null;
        if v_atom = '-' and v_next = '-' then
            while v_atoms[v_last + 1] not in (e'\n', e'\r') loop
                v_last := v_last + 1;
            end loop;
        elsif v_atom = '/' and v_next = '*' then
            v_depth := 1;
            v_last := v_first + 1;
            while v_depth > 0 and v_last < v_count loop
                v_next := v_atoms[v_last + 1] || v_atoms[v_last + 2];
                v_depth := v_depth + case v_next when '/*' then 1 when '*/' then -1 else 0 end;
                v_last := v_last + case when v_next in ('/*', '*/') then 2 else 1 end;
            end loop;
        elsif v_atom in ('''', '"') or v_atom in ('e', 'E') and v_next = '''' then
            v_has_escapes := v_atom in ('e', 'E') or v_atom = '''' and current_setting('standard_conforming_strings') = 'off';
            v_last := v_first + case when v_atom in ('e', 'E') then 2 else 1 end;
            v_atom := v_atoms[v_last - 1];
            while v_atoms[v_last] <> v_atom or v_atoms[v_last + 1] = v_atom loop
                v_last := v_last + case when v_atoms[v_last] = v_atom or v_has_escapes and v_atoms[v_last] = chr(92) then 2 else 1 end;
            end loop;
        elsif v_atom in ('q', 'Q', 'nq', 'NQ') and v_next = '''' and length(v_atoms[v_first + 2]) = 1 then
            v_delimiter := translate(v_atoms[v_first + 2], '[({<', '])}>');
            v_last := v_first + 4;
            while v_last <= v_count and (v_atoms[v_last - 1] <> v_delimiter or v_atoms[v_last] <> '''') loop
                v_last := v_last + 1;
            end loop;
        elsif v_atom = '$' and v_next = '$' then
            v_last := v_first + 3;
            while v_atoms[v_last - 1] || v_atoms[v_last] <> '$' || '$' loop
                v_last := v_last + 1;
            end loop;
        elsif v_atom = '$' and v_atoms[v_first + 2] = '$' and v_next !~ '^[[:space:]!-@]' then
            v_last := v_first + 5;
            while v_atoms[v_last - 2] || v_atoms[v_last - 1] || v_atoms[v_last] <> '$' || v_next || '$' loop
                v_last := v_last + 1;
            end loop;
        elsif v_next in ('$', '#') and v_atom collate "C" ~ v_word_pattern then
            while v_atoms[v_last + 1] in ('$', '#') or v_atoms[v_last + 1] collate "C" ~ v_word_pattern loop
                v_last := v_last + 1;
            end loop;
        end if;

        if v_last = v_first then
            return next v_atom;
        elsif v_delimiter is not null and v_last <= v_count then
            v_parts := '{}';
            for v_index in v_first + 3 .. v_last - 2 loop
                v_parts[v_index] := v_atoms[v_index];
            end loop;
            return next quote_literal(array_to_string(v_parts, ''));
        else
            v_parts := '{}';
            for v_index in v_first .. least(v_last, v_count) loop
                v_parts[v_index] := v_atoms[v_index];
            end loop;
            return next array_to_string(v_parts, '');
        end if;
        v_first := v_last + 1;
    end loop;
end $$;

create or replace function dbms_scheduler.is_blank(p_token text) returns boolean
language sql immutable
return p_token collate "C" ~ $re$^(\s|--|/\*)$re$;

-- Returns the routines that the name p_parts, a schema and a name or only a name, denotes in the search path.
create or replace function dbms_scheduler.list_routines(p_parts text[]) returns oid[]
language plpgsql stable as $$
begin
    return array(
        select p.oid from pg_catalog.pg_proc as p join pg_catalog.pg_namespace as n on n.oid = p.pronamespace
        where p.proname = p_parts[cardinality(p_parts)]::name
          and case cardinality(p_parts) when 1 then pg_catalog.pg_function_is_visible(p.oid) else n.nspname = p_parts[1]::name end);
end $$;

-- Resolves an Oracle name, [owner.][package.]procedure, in which a package is a schema. A quoted upper-case part
-- also matches its lower-case form, and a prefix that is the caller's login also matches the search path.
create or replace function dbms_scheduler.resolve_routine(p_parts text[], out name text, out routines oid[])
language plpgsql stable as $$
declare
    v_parts text[] := p_parts[greatest(cardinality(p_parts) - 1, 1):];
    v_folded text[] := array(select case when part = upper(part) then lower(part) else part end from unnest(v_parts) as part);
begin
    routines := dbms_scheduler.list_routines(v_parts);
    if routines = '{}' then
        v_parts := v_folded;
        routines := dbms_scheduler.list_routines(v_parts);
    end if;
    if routines = '{}' and cardinality(p_parts) = 2 and v_parts[1] = session_user then
        v_parts := v_parts[2:];
        routines := dbms_scheduler.list_routines(v_parts);
    end if;
    if routines = '{}' then
        v_parts := p_parts[greatest(cardinality(p_parts) - 1, 1):];
    end if;
    name := (select string_agg(quote_ident(part), '.') from unnest(v_parts) as part);
end $$;

-- If the statement p_tokens, without its semicolon, is a procedure call, with or without CALL, returns the call as
-- `name(arguments)` and the routines of that name. Otherwise returns nulls.
create or replace function dbms_scheduler.parse_call(p_tokens text[], out invocation text, out routines oid[])
language plpgsql stable as $$
declare
    -- The statements that can have the form `word` or `word(...)`.
    v_keywords constant text[] := '{abort, analyse, analyze, assert, checkpoint, cluster, commit, continue, execute, exit,
        explain, "null", perform, raise, return, rollback, select, vacuum, values}';
    v_name_pattern constant text := $re$^("([^"]|"")+"|[^\s!-@[-^`{-~][^"']*)\Z$re$;
    v_has_call boolean := lower(p_tokens[1]) = 'call';
    v_parts text[] := '{}';
    v_expects_name boolean := true;
    v_depth integer := 0;
    v_arguments text[] := '{}';
    v_token text;
begin
    foreach v_token in array p_tokens[1 + v_has_call::integer:] loop
        if v_depth > 0 or v_token = '(' and not v_expects_name and v_arguments = '{}' then
            v_depth := v_depth + case v_token when '(' then 1 when ')' then -1 else 0 end;
            v_arguments := array_append(v_arguments, v_token);
        elsif dbms_scheduler.is_blank(v_token) then
            continue;
        elsif v_expects_name and v_token collate "C" ~ v_name_pattern then
            v_parts := v_parts || case when v_token like '"%' then replace(substr(v_token, 2, length(v_token) - 2), '""', '"')
                                       else lower(v_token collate "C") collate "default" end;
            v_expects_name := false;
        elsif v_token = '.' and not v_expects_name and v_arguments = '{}' then
            v_expects_name := true;
        else
            return;
        end if;
    end loop;
    if not v_expects_name and v_depth = 0 and cardinality(v_parts) <= 3
       and (cardinality(v_parts) > 1 or lower(p_tokens[1]) <> all (v_keywords))
    then
        select r.name || coalesce(nullif(dbms_scheduler.convert_arguments(v_arguments), ''), '()'), r.routines
        into invocation, routines from dbms_scheduler.resolve_routine(v_parts) as r;
    end if;
end $$;

-- Splits p_action into fragments whose concatenation is its PL/pgSQL form. A fragment is a statement, the header of a
-- control structure, or, with a null keyword, whitespace or a comment. depth counts the enclosing blocks and control
-- structures. invocation and routines are set for a procedure call, whose keyword is `call`.
create or replace function dbms_scheduler.parse_action(p_action text)
returns table (fragment text, keyword text, depth integer, invocation text, routines oid[])
language plpgsql stable strict as $$
declare
    -- The last semicolon is optional, and SQL*Plus's slash may follow it.
    v_tokens text[] := array(select dbms_scheduler.split_tokens(regexp_replace(p_action, $re$([;\n])\s*/\s*\Z$re$, $re$\1$re$)));
    v_count integer := cardinality(v_tokens);
    v_index integer := 1;
    v_is_declaring boolean := false;
    v_terminator text;
    v_statement text[];
    v_parenthesis_depth integer;
begin
    depth := 0;
    while v_index <= v_count loop
        fragment := v_tokens[v_index];
        keyword := case when not dbms_scheduler.is_blank(fragment) then lower(fragment) end;
        invocation := null;
        routines := null;
        v_terminator := case
            when keyword is null or keyword in ('declare', 'begin', '>') then null
            when keyword = '<' then '>'
            when v_is_declaring then ';'
            when keyword in ('else', 'loop', 'exception') then null
            when keyword in ('if', 'elsif', 'elseif', 'case', 'when') then 'then'
            when keyword in ('while', 'for', 'foreach') then 'loop'
            else ';' end;
        if v_terminator is not null then
            v_statement := '{}';
            v_parenthesis_depth := 0;
            while v_index <= v_count and (v_parenthesis_depth > 0 or lower(v_tokens[v_index]) <> v_terminator) loop
                v_parenthesis_depth := v_parenthesis_depth + case v_tokens[v_index] when '(' then 1 when ')' then -1 else 0 end;
                v_statement := array_append(v_statement, v_tokens[v_index]);
                v_index := v_index + 1;
            end loop;
            fragment := array_to_string(v_statement, '');
            if v_is_declaring then
                keyword := 'declare';
            elsif keyword = 'execute' and fragment ~* $re$^execute\s+immediate(\s+[^\s|;]|')$re$ then
                fragment := regexp_replace(fragment, 'immediate', '', 'i');
            elsif fragment ~* $re$^(commit|rollback)\s+work\M$re$ then
                fragment := regexp_replace(fragment, 'work', '', 'i');
            elsif v_terminator = ';' and keyword <> 'end' and v_statement <> '{}' then
                select * into invocation, routines from dbms_scheduler.parse_call(v_statement);
            end if;
            -- An installed dbms_output.put_line, such as orafce's, takes precedence.
            if routines = '{}' and invocation ~* $re$^"?dbms_output"?\."?put_line"?\($re$ then
                keyword := 'raise';
                fragment := 'raise notice ''%'', ' || substr(invocation, strpos(invocation, '('));
                invocation := null;
                routines := null;
            elsif invocation is not null then
                keyword := 'call';
                -- Before version 11, and so in older converted code, a procedure is a function that returns void.
                fragment := case when (select bool_and(p.prokind = 'f' and p.prorettype = 'void'::regtype)
                                       from pg_catalog.pg_proc as p where p.oid = any (routines))
                                 then 'perform ' else 'call ' end || invocation;
            end if;
            fragment := fragment || coalesce(v_tokens[v_index], e'\n;');
        end if;
        v_index := v_index + 1;
        depth := depth - (keyword is not distinct from 'end')::integer;
        return next;
        depth := depth + coalesce(keyword in ('begin', 'if', 'case', 'loop', 'while', 'for', 'foreach'), false)::integer;
        v_is_declaring := case keyword when 'declare' then true when 'begin' then false else v_is_declaring end;
    end loop;
end $$;

-- Returns action as PL/pgSQL statements, for use between BEGIN and END. Names resolve in the caller's search path.
create or replace function dbms_scheduler.convert_action(action text) returns text
language sql stable strict
return (select coalesce(string_agg(fragment, '' order by ordinality), '') || e'\n'
        from dbms_scheduler.parse_action(action) with ordinality);
