//! Standard input, across retries.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use batchwarden_testkit::Scratch;

use super::build_shell_args;
use crate::support::{Process, Shell};

const SECOND_SUCCEEDS: &str = "[ $BATCHWARDEN_ATTEMPT = 2 ]";

fn start_with_retry(store: &Scratch, script: &str, input: impl Into<Stdio>) -> Process {
    let script = format!("{script}; {SECOND_SUCCEEDS}");
    Process::start(
        store
            .build_command(&build_shell_args("job --retries 1 --backoff 10ms", &script))
            .stdin(input),
    )
}

/// A pipe and a socket, each as its reading and its writing end.
fn create_streams() -> [(OwnedFd, std::fs::File); 2] {
    let (pipe, socket) = (std::io::pipe().unwrap(), UnixStream::pair().unwrap());
    [
        (pipe.0.into(), OwnedFd::from(pipe.1).into()),
        (socket.0.into(), OwnedFd::from(socket.1).into()),
    ]
}

#[test]
fn each_attempt_reads_a_file_from_the_same_offset() {
    let store = Scratch::sqlite();
    store.write("rows", "head\nrow\n");
    let mut file = std::fs::File::open(store.path("rows")).unwrap();
    file.read_exact(&mut [0; 5]).unwrap();
    start_with_retry(&store, "cat >> ledger", file).wait().assert_exit_code(0);
    assert_eq!(store.read("ledger"), "row\nrow\n");
}

#[test]
fn a_retry_gets_the_bytes_that_came_during_the_first_attempt() {
    let rows: String = (0..50_000).map(|n| format!("{n}\n")).collect();
    for (reader, mut writer) in create_streams() {
        let store = Scratch::sqlite();
        let script = format!(
            "touch started; if {SECOND_SUCCEEDS}; then cat; else head -c 9000 > /dev/null; fi"
        );
        let run = start_with_retry(&store, &script, reader);
        store.wait_for_file("started");
        writer.write_all(rows.as_bytes()).unwrap();
        drop(writer);
        assert!(run.wait().assert_exit_code(0).stdout == rows);
    }
}

#[test]
fn what_the_command_does_not_read_is_left_for_its_caller() {
    for (reader, mut writer) in create_streams() {
        let store = Scratch::sqlite();
        writer.write_all(b"one\ntwo\n").unwrap();
        let run = start_with_retry(
            &store,
            "read line; echo $line >> ledger",
            reader.try_clone().unwrap(),
        );
        run.wait().assert_exit_code(0);
        assert_eq!(store.read("ledger"), "one\none\n");
        drop(writer);
        assert_eq!(std::io::read_to_string(std::fs::File::from(reader)).unwrap(), "two\n");
    }
}

#[test]
fn an_input_that_stays_silent_delays_no_retry() {
    for (reader, _writer) in create_streams() {
        start_with_retry(&Scratch::sqlite(), "true", reader).wait().assert_exit_code(0);
    }
}

#[test]
fn a_long_input_arrives_whole_and_is_not_retried() {
    let (store, (reader, mut writer)) = (Scratch::sqlite(), std::io::pipe().unwrap());
    let run = start_with_retry(&store, "wc -c", reader);
    writer.write_all(&vec![b'x'; 17 << 20]).unwrap();
    drop(writer);
    assert_eq!(
        run.wait().assert_exit_code(1).assert_stderr_contains("not retried").stdout,
        format!("{}\n", 17 << 20)
    );
}

#[test]
fn without_retries_the_command_has_the_very_same_input() {
    let (store, (reader, _writer)) = (Scratch::sqlite(), std::io::pipe().unwrap());
    let pipe = format!("pipe:[{}]\n", rustix::fs::fstat(&reader).unwrap().st_ino);
    let run = Process::start(
        store.build_command(&build_shell_args("job", "readlink /proc/self/fd/0")).stdin(reader),
    );
    assert_eq!(run.wait().assert_exit_code(0).stdout, pipe);
}
