//! Standard output and inherited descriptors, across retries.

use batchwarden_testkit::Scratch;

use crate::support::{Process, ProcessOutput, Shell, build_isolated_command};

/// Runs `line` in bash, where `retry SCRIPT` runs a script whose first attempt fails.
fn run_line(store: &Scratch, line: &str) -> ProcessOutput {
    let function = r#"retry() { batchwarden run job --retries 2 --backoff 10ms -- sh -c "$1"'; [ $BATCHWARDEN_ATTEMPT = 2 ]' sh "${@:2}"; }"#;
    let mut command = build_isolated_command("bash", store.dir());
    command.args(["-c", &format!("set -o pipefail; {function}; {line}")]);
    Process::start(command.env("BATCHWARDEN_DB", store.db())).wait()
}

#[test]
fn a_command_with_an_inherited_pipe_is_not_retried() {
    for line in [
        "retry 'cat $1' <(seq 3)",
        "retry 'cat <&7' 7< <(seq 3)",
        "retry 'cat /dev/fd/7' 7< <(sleep 0.5; seq 3)",
        "retry 'seq 3 >&7' 7> >(cat); code=$?; wait $!; exit $code",
        "mkfifo fifo; seq 3 > fifo & retry 'cat <&7' 7< fifo",
        "retry 'seq 3 > $1' >(cat); code=$?; wait $!; exit $code",
    ] {
        let ended = run_line(&Scratch::sqlite(), line)
            .assert_exit_code(1)
            .assert_stderr_contains("not retried");
        assert_eq!(ended.stdout, "1\n2\n3\n", "{line}");
    }
}

#[test]
fn an_unused_pipe_or_a_copy_of_standard_error_does_not_prevent_a_retry() {
    run_line(&Scratch::sqlite(), "retry true 7< <(seq 3) 8> >(cat)").assert_exit_code(0);
    run_line(&Scratch::sqlite(), "retry 'echo x >&3' 2>&1 3>&2 | cat").assert_exit_code(0);
}

#[test]
fn an_inherited_file_is_read_from_the_same_offset() {
    let line = "seq 3 > rows; { read -u 3; retry 'cat <&3 >> ledger'; } 3< rows; cat ledger";
    assert_eq!(run_line(&Scratch::sqlite(), line).assert_exit_code(0).stdout, "2\n3\n2\n3\n");
}

#[test]
fn an_output_file_holds_only_the_last_attempt() {
    let store = Scratch::sqlite();
    let line = "{ echo header; retry 'seq $((9 / BATCHWARDEN_ATTEMPT))'; echo footer; } > dump";
    assert_eq!(run_line(&store, line).assert_exit_code(0).stderr, "");
    assert_eq!(store.read("dump"), "header\n1\n2\n3\n4\nfooter\n");
}

#[test]
fn output_that_cannot_be_rewound_is_reported() {
    for (line, expected) in [
        ("retry 'echo x' | cat > dump", "x\nx\n"),
        ("echo old > dump; retry 'echo x' >> dump", "old\nx\nx\n"),
        ("retry 'echo x >&3' 3> dump", "x\nx\n"),
        // Descriptor 3 stands for another writer, whose bytes must stay.
        ("retry 'echo x >&3; echo x' > dump 3>&1", "x\nx\nx\nx\n"),
    ] {
        let store = Scratch::sqlite();
        run_line(&store, line).assert_exit_code(0).assert_stderr_contains("cannot be rewound");
        assert_eq!(store.read("dump"), expected, "{line}");
    }
}

#[test]
fn a_log_shared_with_standard_error_keeps_every_attempt() {
    let store = Scratch::sqlite();
    run_line(&store, "retry 'echo $BATCHWARDEN_ATTEMPT' > log 2>&1").assert_exit_code(0);
    assert_eq!(store.read("log"), "1\n2\n");
    store.run_cli(&["show", "1"]).assert_stdout_contains("cannot be rewound");
}
