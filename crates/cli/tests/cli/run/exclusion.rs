//! Mutual exclusion of runs.

use std::process::Stdio;

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};

use super::{HOLD, build_shell_args, release_holder, start_holder};
use crate::support::{Process, Shell, build_isolated_command};

on_both_stores!(
    one_of_fifty_concurrent_calls_on_a_new_store_runs,
    a_busy_lock_names_its_holder,
    waiters_run_serially_with_increasing_fences,
    similar_names_are_different_locks,
    a_job_that_asks_for_its_own_lock_gets_an_error,
    run_and_lock_exclude_each_other,
    shared_holders_run_together,
    per_host_runs_exclude_only_their_own_host,
);

fn one_of_fifty_concurrent_calls_on_a_new_store_runs(store: Scratch) {
    let (barrier, opener) = std::io::pipe().unwrap();
    let job = format!("echo ran >> ledger; {HOLD}");
    let launcher = r#"read _; batchwarden run fresh -- sh -c "$0"; echo $? >> exits"#;
    let launchers: Vec<_> = (0..50)
        .map(|_| {
            let mut shell = build_isolated_command("sh", store.dir());
            shell.args(["-c", launcher, &job]).env("BATCHWARDEN_DB", store.db());
            Process::start(shell.stdin(Stdio::from(barrier.try_clone().unwrap())))
        })
        .collect();
    drop(opener);
    wait_until("49 starters to give up", || store.read("exits").lines().count() >= 49);
    store.write("go", "");
    let output_text: String =
        launchers.into_iter().map(|launcher| launcher.wait().stderr).collect();
    assert_eq!(store.read("exits"), "75\n".repeat(49) + "0\n", "{output_text}");
    assert_eq!(store.read("ledger"), "ran\n");
    assert_eq!(store.list_statuses("fresh"), ["SUCCESS"]);
}

fn a_busy_lock_names_its_holder(store: Scratch) {
    let holder = start_holder(&store, "job");
    for head in ["job", "job --force", "job --wait 0.2"] {
        store
            .run_cli(&build_shell_args(head, "touch ran"))
            .assert_exit_code(75)
            .assert_stderr_contains(&format!("pid {} on ", holder.pid()))
            .assert_stderr_contains("since 20");
    }
    assert!(!store.path("ran").exists());
    release_holder(&store, holder);
}

fn waiters_run_serially_with_increasing_fences(store: Scratch) {
    let script = "echo $BATCHWARDEN_FENCE >> ledger; sleep 0.02; echo $BATCHWARDEN_FENCE >> ledger";
    let waiters: Vec<_> =
        (0..8).map(|_| store.spawn(&build_shell_args("job --wait forever", script))).collect();
    waiters.into_iter().for_each(|waiter| drop(waiter.wait().assert_exit_code(0)));
    let fences: Vec<i64> = store.read("ledger").lines().map(|line| line.parse().unwrap()).collect();
    let fence_counts: Vec<_> = fences.chunk_by(|a, b| a == b).map(<[i64]>::len).collect();
    assert!(fences.is_sorted() && fence_counts == [2; 8], "{fences:?}");
}

fn similar_names_are_different_locks(store: Scratch) {
    let long = "n".repeat(127);
    // The first two have the same CRC32.
    for (one, other) in
        [("plumless", "buckeroo"), ("job", "Job"), (&format!("{long}a"), &format!("{long}b"))]
    {
        store
            .run_cli(&["run", one, "--", "batchwarden", "run", other, "--", "true"])
            .assert_exit_code(0);
    }
}

fn a_job_that_asks_for_its_own_lock_gets_an_error(store: Scratch) {
    for (outer, inner) in [("run", "run"), ("run", "lock"), ("lock", "run"), ("lock", "lock")] {
        let nested = [
            outer,
            "job",
            "--",
            "batchwarden",
            "lock",
            "between",
            "--",
            "batchwarden",
            inner,
            "job",
            "--wait",
            "forever",
            "--",
            "true",
        ];
        store.run_cli(&nested).assert_exit_code(75).assert_stderr_contains("own caller");
    }
}

fn run_and_lock_exclude_each_other(store: Scratch) {
    let holder = store.spawn(&["lock", "job", "--", "sh", "-c", HOLD]);
    store.wait_for_file("started");
    store.run_cli(&build_shell_args("job", "true")).assert_exit_code(75);
    store.run_cli(&["run", "job", "--sql", "select 1"]).assert_exit_code(75);
    release_holder(&store, holder);
    store.run_cli(&["lock", "job", "--", "sh", "-c", "exit 7"]).assert_exit_code(7);
    store
        .run_cli(&["lock", "job", "--", "no-such-program"])
        .assert_exit_code(127)
        .assert_stderr_contains("not found");
    assert_eq!(store.run_json(&["runs"]), serde_json::json!([]));
}

fn shared_holders_run_together(store: Scratch) {
    let holder = store.spawn(&["lock", "prices", "--mode", "shared", "--", "sh", "-c", HOLD]);
    store.wait_for_file("started");
    store.run_cli(&["lock", "prices", "--mode", "S", "--", "true"]).assert_exit_code(0);
    store.run_cli(&["lock", "prices", "--mode", "sx", "--", "true"]).assert_exit_code(75);
    release_holder(&store, holder);
}

fn per_host_runs_exclude_only_their_own_host(store: Scratch) {
    let on = |host, head, script| {
        Process::start(
            store.build_command(&build_shell_args(head, script)).env("BATCHWARDEN_HOST", host),
        )
    };
    let holder = on("a", "tidy --per-host --key once", HOLD);
    store.wait_for_file("started");
    on("b", "tidy --per-host --key once", "echo b >> ledger").wait().assert_exit_code(0);
    on("a", "tidy --per-host", "echo a >> ledger").wait().assert_exit_code(75);
    on("a", "tidy", "echo a >> ledger").wait().assert_exit_code(75);
    release_holder(&store, holder);
    on("c", "tidy --per-host --key once", "echo c >> ledger").wait().assert_exit_code(0);
    on("b", "tidy --per-host --key once", "echo b >> ledger").wait().assert_exit_code(0);
    assert_eq!(store.read("ledger"), "b\nc\n");
}
