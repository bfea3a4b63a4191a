do $$ begin perform set_config('role', current_setting('batchwarden.migrating_role'), true); end $$;
