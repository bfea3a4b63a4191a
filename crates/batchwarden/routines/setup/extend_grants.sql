-- Runtime and reader roles, and PUBLIC, get the privileges on each new object that they have on batchwarden.job.
do $$
declare
    v_previous oid[] := current_setting('batchwarden.previous_objects');
    v_grant record;
    v_relation record;
begin
    for v_grant in
        select case grantee when 0 then 'public' else pg_get_userbyid(grantee) end as role,
               string_agg(privilege_type, ', ') as privileges,
               bool_or(privilege_type = 'INSERT') as is_runtime
        from pg_class, aclexplode(relacl)
        where oid = 'batchwarden.job'::regclass and oid = any (v_previous) and grantee <> relowner
        group by grantee
    loop
        for v_relation in
            select oid::regclass as name, relkind from pg_class
            where relnamespace = 'batchwarden'::regnamespace and oid <> all (v_previous)
        loop
            if v_relation.relkind in ('r', 'v') then
                execute format('grant %s on %s to %I', v_grant.privileges, v_relation.name, v_grant.role);
            elsif v_relation.relkind = 'S' and v_grant.is_runtime then
                execute format('grant usage on sequence %s to %I', v_relation.name, v_grant.role);
            end if;
        end loop;
        if v_grant.is_runtime then
            call batchwarden.grant_routines(v_grant.role, v_previous);
        end if;
    end loop;
end $$;
