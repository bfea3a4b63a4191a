//! The last release's binary beside this one. `scripts/test-upgrade` builds it and runs these tests.

use batchwarden_testkit::{Scratch, wait_until};
use rustix::process::Signal;
use serde_json::json;

use crate::support::{Process, Shell, build_isolated_command};

const HOLD: &str = "touch started; until [ -e finish ]; do sleep 0.05; done; rm started finish";

macro_rules! with_the_release {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            #[ignore = "needs the release's binary: run scripts/test-upgrade"]
            fn sqlite() {
                super::$name(super::Scratch::sqlite())
            }

            #[test]
            #[ignore = "needs the release's binary: run scripts/test-upgrade"]
            fn postgres() {
                super::$name(super::Scratch::postgres())
            }
        }
    )+};
}

with_the_release!(
    a_store_that_the_release_filled_opens_with_all_data,
    each_binary_excludes_the_other,
    both_schedulers_share_the_slots,
);

fn spawn_release(store: &Scratch, args: &[&str]) -> Process {
    let binary = std::env::var("BATCHWARDEN_TEST_RELEASE").expect("the release's binary is named");
    Process::start(
        build_isolated_command(&binary, store.dir()).env("BATCHWARDEN_DB", store.db()).args(args),
    )
}

fn a_store_that_the_release_filled_opens_with_all_data(store: Scratch) {
    let run_release = |args: &[&str]| spawn_release(&store, args).wait();
    run_release(&["run", "load", "--key", "k-{date}", "--date", "2026-03-01", "--", "false"])
        .assert_exit_code(1);
    run_release(&["run", "load", "--key", "k-{date}", "--date", "2026-03-02", "--", "echo", "ok"])
        .assert_exit_code(0);
    run_release(&["enqueue", "mail", "--max-attempts", "1", "\"dead\""]).assert_exit_code(0);
    run_release(&["work", "mail", "--until-empty", "--", "false"]);
    run_release(&["enqueue", "mail", "\"leased\""]).assert_exit_code(0);
    let worker = spawn_release(&store, &["work", "mail", "--lease", "1s", "--", "sh", "-c", HOLD]);
    store.wait_for_file("started");
    worker.signal(Signal::KILL);
    worker.wait();
    run_release(&["enqueue", "mail", "\"waiting\""]).assert_exit_code(0);
    if store.is_postgres() {
        run_release(&["migrate", "--oracle"]).assert_exit_code(0);
        store.sql("call dbms_scheduler.create_job('purge', 'PLSQL_BLOCK', 'null;', repeat_interval => 'FREQ=YEARLY')");
    }
    let expected_runs = run_release(&["runs", "--json"]).assert_exit_code(0).parse_json();

    let runs = store.run_json(&["runs"]);
    for (index, expected) in expected_runs.as_array().unwrap().iter().enumerate() {
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(&runs[index][key], value, "{key} of {expected}");
        }
    }
    store.run_cli(&["show", "load"]).assert_exit_code(0).assert_stdout_contains("ok");
    store.run_cli(&["check", "load"]).assert_exit_code(1).assert_stdout_contains("2026-03-01");
    store
        .run_cli(&["run", "load", "--key", "k-{date}", "--date", "2026-03-02", "--", "false"])
        .assert_exit_code(0);
    assert_eq!(store.run_json(&["tasks", "mail", "--dead"])[0]["payload"], json!("dead"));
    let work = store.run_cli(&["work", "mail", "--until-empty", "--", "cat"]);
    work.assert_exit_code(0).assert_stdout_contains("leased").assert_stdout_contains("waiting");
    if store.is_postgres() {
        let jobs = "select job_name, repeat_interval from dbms_scheduler.user_scheduler_jobs";
        assert_eq!(store.sql(jobs), "PURGE|FREQ=YEARLY");
    }
}

fn each_binary_excludes_the_other(store: Scratch) {
    let (hold, overlap) =
        (["run", "job", "--", "sh", "-c", HOLD], ["run", "job", "--", "touch", "overlap"]);
    // The upgrade happens while the release holds the lock.
    let holder = spawn_release(&store, &hold);
    store.wait_for_file("started");
    store.run_cli(&overlap).assert_exit_code(75);
    store.write("finish", "");
    holder.wait().assert_exit_code(0);

    let holder = store.spawn(&hold);
    store.wait_for_file("started");
    spawn_release(&store, &overlap).wait().assert_exit_code(75);
    spawn_release(&store, &["run", "job", "--sql", "select 1"]).wait().assert_exit_code(75);
    store.write("finish", "");
    holder.wait().assert_exit_code(0);

    spawn_release(&store, &["run", "job", "--sql", "select 1"]).wait().assert_exit_code(0);
    assert!(!store.path("overlap").exists());
    assert_eq!(store.list_statuses("job"), ["SUCCESS"; 3]);
    store.run_cli(&["check"]).assert_exit_code(0);
}

fn both_schedulers_share_the_slots(store: Scratch) {
    let job = "[job.tick]\nschedule = 'every 1s'\ncommand = 'echo $BATCHWARDEN_SLOT >>slots'\n";
    store.write("old.toml", job);
    store.write("new.toml", job);
    let wait_for_slots =
        |count| wait_until("more slots", || store.read("slots").lines().count() >= count);
    let old_scheduler = spawn_release(&store, &["serve", "old.toml"]);
    wait_for_slots(2);
    let new_scheduler = store.spawn(&["serve", "new.toml"]);
    wait_for_slots(8);
    for scheduler in [old_scheduler, new_scheduler] {
        scheduler.signal(Signal::TERM);
        let log = scheduler.wait().assert_exit_code(0).stderr;
        assert!(!log.contains("different"), "{log}");
    }
    let slots = store.read("slots");
    let distinct_slots: std::collections::HashSet<_> = slots.lines().collect();
    assert_eq!(distinct_slots.len(), slots.lines().count(), "{slots}");
}
