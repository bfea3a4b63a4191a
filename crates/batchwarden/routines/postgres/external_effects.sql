-- Detects whether SQL can have effects that a rollback does not undo, and so must not be retried.

-- The distinct words of p_text, in lower case.
create or replace function batchwarden.split_words(p_text text) returns setof text
language sql immutable strict set search_path = pg_catalog, pg_temp as $$
    select distinct match[1] from regexp_matches(lower(p_text collate "C"), $re$[^\s!-/:-@[-^`{-~]+$re$, 'g') as match
$$;

-- Returns the word that identifies a reference to p_name in SQL text.
create or replace function batchwarden.get_first_word(p_name name) returns text
language sql immutable strict
return substring(lower(p_name::text collate "C") from $re$[^\s!-/:-@[-^`{-~]+$re$);

-- Whether p_text itself names dblink or execute_autonomous, or has COPY with a program.
create or replace function batchwarden.has_external_call(p_text text) returns boolean
language sql immutable strict
return lower(p_text collate "C") ~ $re$\mdblink|\mexecute_autonomous\M|\mcopy\M.*\mprogram\M$re$;

-- The objects that can act outside the transaction: foreign tables, untrusted languages, and volatile
-- routines in those or in C, except those of extensions that are known not to.
create or replace view batchwarden.external_object as
select relname as name, relnamespace as namespace from pg_class where relkind = 'f'
union all
select lanname, 0 from pg_language where lanispl and not lanpltrusted
union all
select proname, pronamespace from pg_proc as p join pg_language as l on l.oid = p.prolang
where not lanpltrusted and (lanispl or lanname = 'c' and provolatile = 'v')
  and pronamespace <> 'pg_catalog'::regnamespace
  and not exists (
      select from pg_depend as d join pg_extension as e on e.oid = d.refobjid
      where d.classid = 'pg_proc'::regclass and d.objid = p.oid and d.deptype = 'e' and e.extname in (
          'autoinc', 'btree_gin', 'btree_gist', 'hstore', 'insert_username', 'intarray', 'ltree', 'moddatetime',
          'pg_buffercache', 'pg_stat_statements', 'pg_trgm', 'pgaudit', 'pgcrypto', 'pgstattuple', 'postgis',
          'refint', 'tablefunc', 'uuid-ossp', 'vector'));

-- The dependencies between routines and relations, except those that appear only in a routine's source.
create or replace view batchwarden.object_reference as
with reference (from_class, from_id, to_class, to_id) as (
    select owner.refclassid, owner.refobjid, d.refclassid, d.refobjid
    from pg_depend as d join pg_depend as owner using (classid, objid)
    where d.deptype = 'n' and owner.deptype in ('a', 'i') and owner.refclassid = 'pg_class'::regclass
      and (d.classid in ('pg_trigger'::regclass, 'pg_rewrite'::regclass, 'pg_attrdef'::regclass, 'pg_policy'::regclass)
           or d.classid = 'pg_constraint'::regclass and d.refclassid = 'pg_proc'::regclass)
    union all
    select classid, objid, refclassid, refobjid from pg_depend where classid = 'pg_proc'::regclass and deptype = 'n'
    union all
    select 'pg_class'::regclass, inhparent, 'pg_class'::regclass, inhrelid from pg_inherits
    union all
    select 'pg_class'::regclass, confrelid, 'pg_class'::regclass, conrelid from pg_constraint
    where confdeltype in ('c', 'n', 'd') or confupdtype in ('c', 'n', 'd')
), object (class, id, name) as (
    select tableoid, oid, proname from pg_proc union all select tableoid, oid, relname from pg_class
)
select source.name as from_name, target.name as to_name
from reference
join object as source on (source.class, source.id) = (from_class, from_id)
join object as target on (target.class, target.id) = (to_class, to_id);

-- The routines that SQL can call without naming them: those of operators, casts and domains.
create or replace view batchwarden.implicit_routine as
select proname as name, pronamespace as namespace from pg_proc as p join pg_language as l on l.oid = p.prolang
where lanpltrusted and p.oid in (select oprcode::oid from pg_operator union all select castfunc from pg_cast)
union all
select proname, pronamespace from pg_depend as d join pg_proc as p on p.oid = d.refobjid
where d.refclassid = 'pg_proc'::regclass and (d.classid, d.objid) in (
    select tableoid, oid from pg_constraint where contypid <> 0
    union all
    select tableoid, oid from pg_type where typtype = 'd');

-- Whether p_sql may reach an external object or call. Names are matched as words, in any schema, so false positives are
-- possible. batchwarden's routines are exempt: except for execute_autonomous, their loopback writes only the log.
create or replace function batchwarden.can_have_external_effects(p_sql text) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp set jit = off as $$
declare
    -- The routines of dbms_job and dbms_scheduler have names as common as interval and enable, so they are not matched as words.
    v_exempt_schemas constant oid[] := array(
        select oid from pg_namespace
        where nspname in ('pg_catalog', 'information_schema', 'batchwarden', 'dbms_job', 'dbms_scheduler'));
    -- Matches a call that can commit through the loopback or run a job's action. Null without dbms_scheduler.
    v_scheduler_call_pattern constant text := (
        select $re$\m(dbms_job\W+run|$re$ || string_agg(distinct proname::text, '|') || $re$)"?\s*[(/-]$re$ from pg_proc
        where case when pronamespace = to_regnamespace('dbms_scheduler') then strpos(prosrc, 'forward_call(') > 0 end);
    -- Dynamic SQL can reach anything, except the dblink that only our own routines use.
    v_is_dynamic_unsafe boolean := exists (select from batchwarden.external_object where namespace <> all (v_exempt_schemas))
        or exists (select from pg_proc where case when pronamespace <> all (v_exempt_schemas)
                                                  then batchwarden.has_external_call(prosrc) end);
begin
    if batchwarden.has_external_call(p_sql) then
        return true;
    elsif not v_is_dynamic_unsafe and not exists (select from batchwarden.external_object) then
        return false;
    end if;
    return (
        with recursive definition (name, source) as materialized (
            select batchwarden.get_first_word(proname), prosrc from pg_proc where pronamespace <> all (v_exempt_schemas)
            union all
            select batchwarden.get_first_word(from_name), to_name::text from batchwarden.object_reference
        ), reachable (name) as (
            select batchwarden.split_words(p_sql) collate "C"
            union
            select batchwarden.get_first_word(name) collate "C" from batchwarden.implicit_routine
            where namespace <> all (v_exempt_schemas)
            union
            select batchwarden.split_words(source) collate "C" from reachable join definition using (name)
        )
        select exists (select from reachable join batchwarden.external_object as e
                       on batchwarden.get_first_word(e.name) = reachable.name)
            or exists (select from (select p_sql union all select source from reachable join definition using (name)) as s (source)
                       where batchwarden.has_external_call(source) or lower(source collate "C") ~ v_scheduler_call_pattern)
            or v_is_dynamic_unsafe and exists (select from reachable where name = 'execute'));
end $$;
