//! `locks`, and locks inside locks.

mod deleted_directory;
mod permits;

use batchwarden_testkit::{Scratch, on_both_stores, wait_for};
use serde_json::{Value, json};

use crate::support::Shell;

on_both_stores!(
    locks_shows_holders_waiters_and_who_blocks_whom,
    commands_that_lock_in_opposite_orders_get_a_deadlock_and_not_a_hang,
);

const WAIT_FOR_GO_FILE: &str = "until [ -e go ]; do sleep 0.02; done";

fn wait_for_locks(store: &Scratch, count: usize) -> Vec<Value> {
    wait_for("the locks to be listed", || {
        store.run_json(&["locks"]).as_array().cloned().filter(|all| all.len() == count)
    })
}

fn locks_shows_holders_waiters_and_who_blocks_whom(store: Scratch) {
    store.run_cli(&["migrate"]).assert_exit_code(0);
    store.run_cli(&["locks"]).assert_exit_code(0).assert_stdout_contains("No lock is held");
    let name = "report\u{1b}[2J";
    let holder =
        store.spawn(&["lock", name, "--mode", "shared", "--", "sh", "-c", WAIT_FOR_GO_FILE]);
    wait_for_locks(&store, 1);
    let waiter = store.spawn(&["lock", name, "--wait", "1m", "--", "true"]);
    let locks = wait_for_locks(&store, 2);
    let row = |lock: &Value| {
        json!([lock["name"], lock["state"], lock["mode"], lock["pid"], lock["since"].is_string()])
    };
    assert_eq!(row(&locks[0]), json!([name, "held", "s", holder.pid(), true]));
    assert_eq!(row(&locks[1]), json!([name, "waiting", "x", waiter.pid(), true]));
    assert_eq!(locks[1]["blocked_by"], json!([{ "host": locks[0]["host"], "pid": holder.pid() }]));
    let table = store
        .run_cli(&["locks"])
        .assert_exit_code(0)
        .assert_stdout_contains(&format!("pid {} on", holder.pid()));
    assert!(!table.stdout.contains('\u{1b}'));
    assert_eq!(store.run_json(&["locks", "other"]), json!([]));

    store.write("go", "");
    holder.wait().assert_exit_code(0);
    waiter.wait().assert_exit_code(0);
    assert_eq!(store.run_json(&["locks"]), json!([]));
}

fn commands_that_lock_in_opposite_orders_get_a_deadlock_and_not_a_hang(store: Scratch) {
    let nested = |verb, outer, inner| {
        let script = format!("{WAIT_FOR_GO_FILE}; batchwarden {verb} {inner} --wait 10m -- true");
        store.spawn(&[verb, outer, "--", "sh", "-c", &script])
    };
    let both = [nested("lock", "a", "b"), nested("run", "b", "a")];
    wait_for_locks(&store, 2);
    store.write("go", "");
    let mut ended = both.map(|process| process.wait());
    ended.sort_by_key(|ended| ended.code);
    let [winner, victim] = ended;
    winner.assert_exit_code(0);
    victim.assert_exit_code(75).assert_stderr_contains("deadlock");
}
