//! `import pg_cron`, on a table with the columns of the extension's `cron.job`.

use batchwarden_testkit::{Scratch, wait_until};
use serde_json::{Value, json};

use super::parse_jobs_file;
use crate::support::Shell;

const CATALOG: &str = r#"
create schema cron;
create table cron.job (
    jobid bigserial primary key, schedule text not null, command text not null,
    nodename text not null default 'localhost', nodeport int not null default inet_server_port(),
    database text not null default current_database(), username text not null default current_user,
    active boolean not null default true, jobname text);
create table public.ledger (entry text);
insert into cron.job (jobname, schedule, command) values
    ('write "entry"', '1 seconds', E'insert into public.ledger\nvalues ($x$it''s$x$)'),
    (null, '0 12 $ * *', 'vacuum'),
    ('report', '0 3 13 * 5 2030', 'select 1'),
    ('startup', '@reboot', 'select ''hunter2''');
insert into cron.job (jobname, schedule, command, database, username, active)
values ('report', '@daily', 'select 2', 'sales db', 'analyst', false);
"#;

#[test]
fn pg_cron_jobs_are_imported_and_run_under_serve() {
    let store = Scratch::postgres();
    let database = store.database().unwrap();
    let import = |args: &[&str]| store.run_cli(&[&["import", "pg_cron"], args].concat());
    import(&[]).assert_exit_code(2).assert_stderr_contains("cannot read `cron.job`");
    import(&["state.db"]).assert_exit_code(2).assert_stderr_contains("PostgreSQL URL");
    database.sql(CATALOG);
    let output = import(&[]).assert_exit_code(2).assert_stderr_contains("job 4 is refused");
    assert!(output.stdout.is_empty() && !output.stderr.contains("hunter2"), "{output:?}");

    let output = import(&["--partial"]).assert_stderr_contains("job 5 is inactive");
    store.write("jobs.toml", &output.stdout);
    let file = parse_jobs_file(output);
    assert_eq!(file["tz"], "GMT");
    let expected_job = json!({ "schedule": "0 12 $ * *", "sql": "vacuum", "catch_up": "none" });
    assert_eq!(file["job"]["pg-cron-2"], expected_job);
    assert_eq!(file["job"]["report"]["schedule"], "0 3 13 * 5");
    let inactive_job = &file["job"]["report-5"];
    assert_eq!(inactive_job["schedule"], Value::Null);
    let url = file["database"][inactive_job["database"].as_str().unwrap()].as_str().unwrap();
    assert!(url.starts_with("postgres://analyst@") && url.ends_with("/sales%20db"), "{url}");
    assert_eq!(database.sql("select to_regnamespace('batchwarden') is null"), "t");

    let name = database.name();
    database.admin_sql(&format!(
        "alter database {name} set cron.timezone = 'Asia/Tokyo';
         alter database {name} set cron.match_dom_and_dow = 'on'"
    ));
    let file = parse_jobs_file(import(&[database.url(), "--partial"]));
    assert_eq!(file["tz"], "Asia/Tokyo");
    assert_eq!(file["job"]["report"]["schedule"], "spring: 0 0 3 13 * 5");
    assert!(file["job"]["report"]["database"].is_string());

    let _serve = store.spawn(&["serve", "jobs.toml"]);
    wait_until("the imported job's entry", || {
        database.sql("select distinct entry from public.ledger") == "it's"
    });
}
