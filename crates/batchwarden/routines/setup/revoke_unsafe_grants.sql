-- Only a superuser can revoke these grants. `doctor` fails while one remains.
do $$
declare
    v_grant record;
begin
    if current_setting('is_superuser')::boolean then
        for v_grant in select * from batchwarden.unsafe_grant loop
            execute format('revoke execute on function %s from %s', v_grant.routine, v_grant.grantee);
        end loop;
    end if;
end $$;
