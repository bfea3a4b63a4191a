//! Each session parses the routines' bodies under its own settings.

use batchwarden_testkit::{Scratch, pg_bin};

use crate::support::{Process, Shell, build_isolated_command};

/// With this setting, the parser warns of each backslash in a plain string literal.
const PARSE_ROUTINES: &str = "
    set standard_conforming_strings = off;
    select count(case lanname when 'sql' then fmgr_sql_validator(p.oid) else plpgsql_validator(p.oid) end::text) > 100
    from pg_proc p join pg_language l on l.oid = p.prolang
    where pronamespace::regnamespace::text ~ '^(batchwarden|dbms_|pkg_job_monitor)' and lanname in ('sql', 'plpgsql')";

#[test]
fn no_routine_depends_on_standard_conforming_strings() {
    let store = Scratch::postgres();
    store.run_cli(&["migrate", "--oracle"]).assert_exit_code(0);
    let mut psql = build_isolated_command(pg_bin("psql").to_str().unwrap(), store.dir());
    psql.args(["-XAtq", "-c", PARSE_ROUTINES, store.database().unwrap().admin_url()]);
    let process_output = Process::start(&mut psql).wait().assert_exit_code(0);
    assert_eq!((process_output.stdout.trim(), process_output.stderr.as_str()), ("t", ""));
}
