//! Signals, `stop` and terminals.

use std::io::{PipeWriter, Write};

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};
use rustix::process::Signal;

use super::{HOLD, build_shell_args, release_holder, start_holder};
use crate::support::{Process, Shell, build_isolated_command};

on_both_stores!(
    a_signal_reaches_the_jobs_trap_and_cancels_the_run,
    a_signal_ends_a_wait_for_the_lock,
    a_signal_ends_the_pause_between_attempts,
    nohup_keeps_a_run_from_receiving_hup,
    stop_cancels_a_run_from_elsewhere,
    a_job_reads_the_terminal_and_gets_ctrl_c_once,
);

fn a_signal_reaches_the_jobs_trap_and_cancels_the_run(store: Scratch) {
    for (signal, name) in [(Signal::TERM, "TERM"), (Signal::INT, "INT"), (Signal::HUP, "HUP")] {
        let script = format!(
            "trap 'echo {name} >> traps; exit 9' {name}; touch {name}; while :; do sleep 0.1; done"
        );
        // The tests themselves may be running under `nohup`.
        let mut command = build_isolated_command("env", store.dir());
        command
            .args(["--default-signal", "batchwarden", "--db", store.db()])
            .args(build_shell_args("job --retries 2", &script));
        let wrapper = Process::start(&mut command);
        store.wait_for_file(name);
        wrapper.signal(signal);
        wrapper.wait().assert_exit_code(9);
    }
    assert_eq!(store.read("traps"), "TERM\nINT\nHUP\n");
    assert_eq!(store.list_statuses("job"), ["CANCELED"; 3]);
}

fn a_signal_ends_a_wait_for_the_lock(store: Scratch) {
    let holder = start_holder(&store, "job");
    let waiter = store.spawn(&build_shell_args("job --wait forever", "touch ran"));
    wait_until("the wait", || store.run_json(&["locks"]).as_array().unwrap().len() == 2);
    waiter.signal(Signal::TERM);
    waiter.wait().assert_exit_code(143);
    release_holder(&store, holder);
    store.run_cli(&build_shell_args("job --wait forever", "test ! -e ran")).assert_exit_code(0);
}

fn a_signal_ends_the_pause_between_attempts(store: Scratch) {
    let wrapper = store.spawn(&build_shell_args(
        "job --retries 1 --backoff 1h --max-backoff 1h",
        "echo try >> ledger; exit 3",
    ));
    store.wait_for_file("ledger");
    wrapper.signal(Signal::TERM);
    assert_ne!(wrapper.wait().code, Some(0));
    assert_eq!(
        (store.read("ledger").as_str(), store.list_statuses("job")),
        ("try\n", vec!["CANCELED".to_owned()])
    );
}

fn nohup_keeps_a_run_from_receiving_hup(store: Scratch) {
    let mut command = build_isolated_command("nohup", store.dir());
    let wrapper = Process::start(
        command.args(["batchwarden", "--db", store.db()]).args(build_shell_args("job", HOLD)),
    );
    store.wait_for_file("started");
    wrapper.signal(Signal::HUP);
    assert_eq!(store.list_statuses("job"), ["RUNNING"]);
    release_holder(&store, wrapper);
}

fn stop_cancels_a_run_from_elsewhere(store: Scratch) {
    let holder = start_holder(&store, "job --retries 2");
    store.run_cli(&["stop", "job"]).assert_exit_code(0);
    holder.wait().assert_exit_code(143).assert_stderr_contains("stopped on request");
    assert_eq!(store.list_statuses("job"), ["CANCELED"]);
    store.run_cli(&["stop", "job"]).assert_exit_code(0).assert_stderr_contains("not running");
    store.run_cli(&["stop", "jbo"]).assert_exit_code(2).assert_stderr_contains("no job");
}

/// An interactive shell on a terminal of its own, and its keyboard.
pub(super) fn start_terminal(store: &Scratch) -> (Process, PipeWriter) {
    let (keys, keyboard) = std::io::pipe().unwrap();
    let mut script = build_isolated_command("env", store.dir());
    script.args(["--default-signal", "script", "-qefc", "sh -i", "/dev/null"]);
    (Process::start(script.env("BATCHWARDEN_DB", store.db()).stdin(keys)), keyboard)
}

fn a_job_reads_the_terminal_and_gets_ctrl_c_once(store: Scratch) {
    store.write(
        "job.sh",
        "trap 'echo INT >> traps; stopped=1' INT; touch asking; read answer < /dev/tty; echo $answer > answer
         until [ $stopped ]; do sleep 0.1; done; sleep 0.5; exit 130",
    );
    let (shell, mut keyboard) = start_terminal(&store);
    writeln!(keyboard, "batchwarden run job -- sh job.sh; echo $? > code").unwrap();
    store.wait_for_file("asking");
    writeln!(keyboard, "yes").unwrap();
    wait_until("the answer", || store.read("answer") == "yes\n");
    keyboard.write_all(b"\x03").unwrap();
    wait_until("the exit code", || store.read("code") == "130\n");
    writeln!(keyboard, "exit 4").unwrap();
    shell.wait().assert_exit_code(4);
    assert_eq!(store.read("traps"), "INT\n");
    assert_eq!(store.list_statuses("job"), ["CANCELED"]);
    store.run_cli(&["check"]).assert_exit_code(0);
}
