//! `user`: commands that run as another user.

use std::process::Stdio;

use batchwarden_testkit::{Scratch, wait_until};
use rustix::process::Signal;

use super::Daemon;
use crate::support::{Process, Shell, build_isolated_command};

#[test]
fn a_command_runs_as_its_user_or_not_at_all() {
    let store = Scratch::sqlite();
    store.write(
        "jobs.toml",
        r#"[job.identity]
        user = "nobody"
        env = { MODE = "full" }
        command = 'echo "<$(id -un) $USER $MODE ${INHERITED-unset}>" > /dev/stderr; ! id -G | grep -w 0'
        [job.unknown]
        user = "no-such-user"
        command = "touch started""#,
    );
    let serve = Process::start(store.build_command(&["serve", "jobs.toml"]).env("INHERITED", "1"));
    serve.wait_for_log("serving on");
    let output = store.run_cli(&["trigger", "identity", "--wait"]);
    if rustix::process::geteuid().is_root() {
        output.assert_exit_code(0);
        store.run_cli(&["show", "1"]).assert_stdout_contains("<nobody nobody full unset>");
    } else {
        output.assert_exit_code(1).assert_stderr_contains("requires `serve` to run as root");
    }
    store
        .run_cli(&["trigger", "unknown", "--wait"])
        .assert_exit_code(1)
        .assert_stderr_contains("this host has no user");
    serve.stop();
    assert!(!store.path("started").exists());
}

#[test]
fn another_user_inherits_no_descriptor_or_terminal() {
    if !rustix::process::geteuid().is_root() {
        return;
    }
    let store = Scratch::sqlite();
    store.write(
        "jobs.toml",
        r#"[job.same_user]
        command = "true <&7 && true < /dev/tty"
        [job.other_user]
        user = "nobody"
        command = "! test -e /proc/self/fd/7 && ! true < /dev/tty""#,
    );
    let mut script = build_isolated_command("script", store.dir());
    script
        .args(["-qec", "exec batchwarden serve jobs.toml --listen 0 7< jobs.toml", "/dev/null"])
        .env("BATCHWARDEN_DB", store.db());
    let serve = Process::start(script.stdin(Stdio::piped()));
    wait_until("serve to start", || serve.stdout().contains("serving on"));
    for job in ["same_user", "other_user"] {
        store.run_cli(&["trigger", job, "--wait"]).assert_exit_code(0);
    }
    serve.signal(Signal::TERM);
    serve.wait();
}
