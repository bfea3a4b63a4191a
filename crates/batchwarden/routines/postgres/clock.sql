-- The store's clock, under the names that SQL shared with SQLite uses. The planner inlines both.

create or replace function batchwarden.now() returns timestamptz language sql stable
return pg_catalog.statement_timestamp();

create or replace function batchwarden.plus(instant timestamptz, seconds double precision)
returns timestamptz language sql stable
return instant + pg_catalog.make_interval(0, 0, 0, 0, 0, 0, seconds);
