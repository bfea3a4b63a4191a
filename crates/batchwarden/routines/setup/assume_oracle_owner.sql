-- The dbms_* schemas may have another owner than batchwarden's.
do $$
begin
    perform set_config('batchwarden.has_oracle', (exists (
        select from pg_class where relnamespace = to_regnamespace('dbms_scheduler') and relname = 'reserved_name'))::text, true);
    perform set_config('role', pg_get_userbyid(relowner), true) from pg_class
    where relnamespace = to_regnamespace('dbms_scheduler') and relname = 'reserved_name' and pg_has_role(relowner, 'member');
end $$;
