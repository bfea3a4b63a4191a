//! Changing the schema of a store that is in use.

use std::io::Write;
use std::process::Stdio;

use batchwarden_testkit::{pg_bin, psql};

use super::*;

#[test]
fn a_migration_yields_to_a_reader_and_costs_no_lease() {
    let store = Scratch::postgres();
    let wrapper = start_holder(&store, "a", &["run", "job", "--lease", "12s"]);
    let _daemons = daemons::start_daemons(&store, store.db());
    daemons::assert_daemons_work(&store, store.db());
    let mut reader = Command::new(pg_bin("psql"));
    reader.args(["-Xq", store.db()]).stdin(Stdio::piped()).stdout(Stdio::null());
    let mut reader = reader.spawn().unwrap();
    let read = "begin; table batchwarden.job_run; table batchwarden.lock_holder; select pg_advisory_xact_lock(7);";
    writeln!(reader.stdin.as_ref().unwrap(), "{read}").unwrap();
    wait_until("the reader", || store.sql("select pg_try_advisory_lock(7)") == "f");

    store.run_cli(&["migrate", "--oracle"]).assert_exit_code(0);
    // A later version's step, in the transaction that every step gets, on the tables that matter most.
    let script = store.run_cli(&["migrate", "--print"]).assert_exit_code(0).stdout;
    let (opening, _) = script.split_once("do $if$").unwrap();
    let step = format!(
        "{opening} alter table batchwarden.lock_holder add later text;
         alter table batchwarden.run add later text; commit"
    );
    let refusal = psql(store.db(), &step).unwrap_err();
    assert!(refusal.contains("lock timeout"), "{refusal}");

    drop(reader.stdin.take());
    reader.wait().unwrap();
    // Like any transaction it may lose a deadlock, and is then run again.
    wait_until("the migration", || psql(store.db(), &step).is_ok());
    daemons::assert_daemons_work(&store, store.db());
    finish_holder(&store, "a", wrapper);
    store.run_cli(&["run", "job", "--", "true"]).assert_exit_code(0);
    assert_eq!(store.list_statuses("job"), ["SUCCESS", "SUCCESS"]);
}
