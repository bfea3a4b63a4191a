//! `lock --permits`.

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};
use rustix::process::Signal;

use crate::support::Shell;

on_both_stores!(permits_limit_the_holders_and_a_dead_holders_permit_returns);

fn permits_limit_the_holders_and_a_dead_holders_permit_returns(store: Scratch) {
    store.run_cli(&["migrate"]).assert_exit_code(0);
    let spawn_holder = |name: &str| {
        let script = format!("touch {name}; until [ -e {name}.end ]; do sleep 0.02; done");
        store.spawn(&["lock", "db", "--permits", "2", "--wait", "1m", "--", "sh", "-c", &script])
    };
    let try_permit = || store.run_cli(&["lock", "db", "--permits", "2", "--", "true"]);
    let [first, second] = ["first", "second"].map(spawn_holder);
    store.wait_for_file("first");
    store.wait_for_file("second");
    try_permit().assert_exit_code(75).assert_stderr_contains(&format!("pid {}", first.pid()));
    store.run_cli(&["lock", "db", "--", "true"]).assert_exit_code(75);

    let third = spawn_holder("third");
    wait_until("the waiter to queue", || store.run_cli(&["locks"]).stdout.contains("db#queue"));
    assert!(!store.path("third").exists());
    first.signal(Signal::KILL);
    store.wait_for_file("third");
    try_permit().assert_exit_code(75);

    for (name, holder) in [("second", second), ("third", third)] {
        store.write(&format!("{name}.end"), "");
        holder.wait().assert_exit_code(0);
        try_permit().assert_exit_code(0);
    }
    store.run_cli(&["lock", "db", "--permits", "0", "--", "true"]).assert_exit_code(2);
    store.run_cli(&["locks"]).assert_stdout_contains("No lock is held");
}
