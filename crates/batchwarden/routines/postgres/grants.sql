-- Grants p_role execute on batchwarden's routines, except those in p_except. Extension members in this schema are
-- excluded: dblink_connect_u would let the role log in without a password.
create or replace procedure batchwarden.grant_routines(p_role name, p_except oid[] default '{}')
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    v_routine regprocedure;
begin
    for v_routine in
        select p.oid from pg_proc p
        where p.pronamespace = 'batchwarden'::regnamespace and p.oid <> all (p_except)
          and not exists (select from pg_depend
                          where (classid, objid, deptype) = ('pg_proc'::regclass, p.oid, 'e'))
    loop
        execute format('grant execute on routine %s to %I', v_routine, p_role);
    end loop;
end $$;

-- Roles other than its owner that may execute dblink_connect_u in this schema.
create or replace view batchwarden.unsafe_grant as
select p.oid::regprocedure as routine, acl.grantee::regrole as grantee
from pg_proc p, aclexplode(p.proacl) acl
where p.proname = 'dblink_connect_u' and p.pronamespace = 'batchwarden'::regnamespace
  and acl.grantee not in (p.proowner, 0);
