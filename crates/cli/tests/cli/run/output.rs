//! Output passes through unchanged, and its head and tail are stored.

use std::fs::File;
use std::io::Read;
use std::process::Stdio;

use batchwarden_testkit::{Scratch, on_both_stores, wait_for, wait_until};

use super::{HOLD, build_shell_args, read_status_field};
use crate::support::{Process, Shell, build_isolated_command};

on_both_stores!(
    a_gigabyte_on_one_line_leaves_memory_flat,
    a_stalled_reader_stops_neither_the_lease_nor_the_timeout,
    a_closed_reader_is_handled_by_the_command,
    output_that_cannot_be_written_fails_the_run,
    non_text_bytes_pass_through_and_are_recorded,
    output_and_error_keep_their_order_and_the_input_is_the_commands,
    output_is_visible_while_the_job_runs,
);

fn a_gigabyte_on_one_line_leaves_memory_flat(store: Scratch) {
    let script = format!(
        "printf first; head -c 10000000 /dev/zero; read _; head -c 1000000000 /dev/zero; printf last; {HOLD}"
    );
    let mut wrapper = store
        .build_command(&build_shell_args("job", &script))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (pid, mut stdout) = (wrapper.id() as i32, wrapper.stdout.take().unwrap());
    let mut memory_after = |bytes: u64| -> u64 {
        assert_eq!(
            std::io::copy(&mut (&mut stdout).take(bytes), &mut std::io::sink()).unwrap(),
            bytes
        );
        read_status_field(pid, "RssAnon:").unwrap().trim_end_matches(" kB").parse().unwrap()
    };
    let before = memory_after(10_000_005);
    drop(wrapper.stdin.take());
    let after = memory_after(1_000_000_004);
    assert!(after < before + 4096, "{before} kB grew to {after} kB");
    store.write("go", "");
    assert!(wrapper.wait().unwrap().success());
    let output = store.run_json(&["show", "1"])["output"].as_str().unwrap().to_owned();
    assert!(output.starts_with("first") && output.ends_with("last") && output.len() < 66_000);
    assert!(output.contains(&format!("[{} bytes left out]", 1_010_000_009 - 65_536)));
}

fn a_stalled_reader_stops_neither_the_lease_nor_the_timeout(store: Scratch) {
    let (_unread, pipe) = std::io::pipe().unwrap();
    // Without renewals this would end as LOST, before its timeout.
    let mut command = store.build_command(&build_shell_args("job --lease 6s --timeout 7s", "yes"));
    let mut wrapper = command.stdout(pipe.try_clone().unwrap()).stderr(pipe).spawn().unwrap();
    assert_eq!(wait_for("the wrapper", || wrapper.try_wait().unwrap()).code(), Some(124));
    assert_eq!(store.list_statuses("job"), ["TIMEOUT"]);
}

fn a_closed_reader_is_handled_by_the_command(store: Scratch) {
    for (head, script, code) in
        [("job", "exec yes", 141), ("job --timeout 1s", "trap '' PIPE; yes; sleep 120", 124)]
    {
        let mut wrapper = store
            .build_command(&build_shell_args(head, script))
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        drop(wrapper.stdout.take());
        assert_eq!(wrapper.wait().unwrap().code(), Some(code));
    }
    assert_eq!(store.list_statuses("job"), ["FAILED", "TIMEOUT"]);
}

fn output_that_cannot_be_written_fails_the_run(store: Scratch) {
    let ended = store
        .build_command(&build_shell_args("job", "echo dump"))
        .stdout(File::create("/dev/full").unwrap())
        .output()
        .unwrap();
    assert_eq!(ended.status.code(), Some(125));
    assert!(String::from_utf8_lossy(&ended.stderr).contains("No space left"));
    assert_eq!(store.list_statuses("job"), ["FAILED"]);
}

fn non_text_bytes_pass_through_and_are_recorded(store: Scratch) {
    let script =
        r"printf 'a\000b\377c\033[2J\343\201'; printf 'bad\000\377\033[2J\343' >&2; exit 3";
    assert_eq!(
        store.run_cli(&build_shell_args("job", script)).assert_exit_code(3).bytes,
        b"a\0b\xffc\x1b[2J\xe3\x81"
    );
    let run = store.run_json(&["show", "1"]);
    assert_eq!(run["error_message"], "exit code 3: bad\u{fffd}\u{fffd}\x1b[2J\u{fffd}");
    assert!(run["output"].as_str().unwrap().contains("a\0b\u{fffd}c"));
    for command in [&["show", "1"][..], &["runs"], &["status"]] {
        let shown = Process::start(store.build_command(command).env("CLICOLOR_FORCE", "1"))
            .wait()
            .assert_exit_code(0)
            .stdout;
        assert!(shown.contains(r"\u{1b}[2J") && !shown.contains("\x1b[2J"), "{shown}");
    }
}

fn output_and_error_keep_their_order_and_the_input_is_the_commands(store: Scratch) {
    let line = "seq 200 | batchwarden run job -- sh -c 'while read n; do echo $n >&$((n % 2 + 1)); done' 2>&1";
    let ended = Process::start(
        build_isolated_command("bash", store.dir())
            .args(["-c", &line.replace("sh -c", "bash -c")])
            .env("BATCHWARDEN_DB", store.db()),
    )
    .wait();
    assert_eq!(
        ended.assert_exit_code(0).stdout,
        (1..=200).map(|n| format!("{n}\n")).collect::<String>()
    );
}

fn output_is_visible_while_the_job_runs(store: Scratch) {
    let wrapper = store.spawn(&build_shell_args("job", &format!("echo so far; {HOLD}")));
    store.wait_for_file("started");
    wait_until("the output to be stored", || {
        store.run_json(&["show", "job"])["output"] == "so far\n"
    });
    super::release_holder(&store, wrapper);
}
