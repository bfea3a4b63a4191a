//! Stores in a released format open with no data loss.

use batchwarden_testkit::{Scratch, on_both_stores};
use serde_json::json;

use crate::support::Shell;

on_both_stores!(the_first_format_opens_with_all_data, a_long_history_of_failures_is_upgraded);

/// Fills an empty store from the dump of the released format `version`.
pub fn load_format(store: &Scratch, version: u32) {
    let kind = if store.is_postgres() { "postgres" } else { "sqlite" };
    let dump = format!("{}/tests/formats/{version}.{kind}.sql", env!("CARGO_MANIFEST_DIR"));
    let script = std::fs::read_to_string(dump).unwrap();
    // On a server that was built without lz4, the release left the default compression.
    let has_lz4 = "select count(*) from pg_settings where 'lz4' = any (enumvals)";
    let lacks_lz4 = store.is_postgres() && store.sql(has_lz4) == "0";
    store.sql(&match lacks_lz4 {
        true => script.replace("SET COMPRESSION lz4", "SET COMPRESSION default"),
        false => script,
    });
}

fn the_first_format_opens_with_all_data(store: Scratch) {
    load_format(&store, 1);

    let (close, export) = (store.run_json(&["show", "close"]), store.run_json(&["show", "export"]));
    assert_eq!(
        json!([close["status"], close["beats"][0]["phase"], close["rows_processed"]]),
        json!(["SUCCESS", "load", 7])
    );
    assert_eq!(
        json!([export["exit_code"], export["attempts"][0]["attempt"], export["output"]]),
        json!([3, 1, "月\n月\n"])
    );
    let jobs = store.run_json(&["jobs"]);
    assert_eq!(
        json!([jobs[2]["job_name"], jobs[2]["sla"], jobs[2]["tz"]]),
        json!(["close", 2700.0, "Asia/Tokyo"])
    );

    store.run_cli(&["run", "close", "--key", "2027-01", "--", "false"]).assert_exit_code(0);
    store
        .run_cli(&["run", "once", "--schedule", "FREQ=YEARLY;BYDATE=20260101", "--", "false"])
        .assert_exit_code(0);
    store.run_cli(&["run", "export", "--", "true"]).assert_exit_code(75);
    let next = store
        .run_cli(&["run", "close", "--", "printenv", "BATCHWARDEN_RUN_ID"])
        .assert_exit_code(0);
    assert!(next.stdout.trim().parse::<i64>().unwrap() > 3);

    store
        .run_cli(&["tasks", "mail", "--dead"])
        .assert_exit_code(0)
        .assert_stdout_contains("doomed");
    store
        .run_cli(&["work", "mail", "--until-empty", "--", "cat"])
        .assert_exit_code(0)
        .assert_stdout_contains("\"to\"");
}

/// A migration that is quadratic in the number of failures does not finish.
fn a_long_history_of_failures_is_upgraded(store: Scratch) {
    load_format(&store, 1);
    store.sql(
        "update batchwarden.job set keep_sec = null;
         insert into batchwarden.run (job_name, correlation_id, status, started_at, ended_at)
         with recursive series (n) as (select 1 union all select n + 1 from series where n < 50000)
         select 'export', 'generated', case n when 11 then 'SUCCESS' else 'FAILED' end,
                '2020-01-01 00:00:00.000000Z', '2020-01-01 00:00:00.000000Z'
         from series order by n",
    );
    store.run_cli(&["migrate"]).assert_exit_code(0);
    let closed_count =
        "select count(*) from batchwarden.run where correlation_id = 'generated' and closed";
    assert_eq!(store.sql(closed_count), "10");
}

#[test]
fn privileges_of_public_extend_to_new_tables() {
    let store = Scratch::postgres();
    load_format(&store, 1);
    store.sql(
        "grant usage on schema batchwarden to public;
         grant select on all tables in schema batchwarden to public",
    );
    store.run_cli(&["migrate"]).assert_exit_code(0);
    let privileges = "select has_table_privilege('public', 'batchwarden.busy_call', 'select'),
        has_table_privilege('public', 'batchwarden.busy_call', 'insert'),
        has_function_privilege('public', 'batchwarden.lock_count_grant()', 'execute')";
    assert_eq!(store.sql(privileges), "t|f|f");
}
