-- A read-only role sees jobs, runs, locks and queues, and changes nothing.
grant usage on schema batchwarden to :role;
grant select on all tables in schema batchwarden to :role;
