//! `enqueue`, and the commands that inspect and administer a queue.

use batchwarden_testkit::{Scratch, on_both_stores};
use serde_json::json;

use super::*;
use crate::support::Process;

on_both_stores!(
    options_reach_the_stored_task,
    a_queue_can_be_paused_limited_and_purged,
    bench_gives_a_rate_and_leaves_nothing,
);

fn options_reach_the_stored_task(store: Scratch) {
    let enqueue = ["enqueue", "q", r#"{"to": "\u001b[2J"}"#, "--unique-key", "k"];
    let options = ["--delay", "1h", "--priority", "-4", "--max-attempts", "9"];
    let id = store.run_cli(&[&enqueue[..], &options].concat()).assert_exit_code(0).parse_json();
    assert_eq!(store.run_json(&enqueue), json!({"enqueued": 0, "task_id": null}));
    let task = &store.run_json(&["tasks", "q"])[0];
    let stored = ["task_id", "state", "priority", "max_attempts", "unique_key", "payload"];
    assert_eq!(
        json!(stored.map(|key| &task[key])),
        json!([id, "delayed", -4, 9, "k", {"to": "\x1b[2J"}])
    );
    store
        .run_cli(&["tasks", "q"])
        .assert_exit_code(0)
        .assert_stdout_contains("delayed")
        .assert_stdout_contains(r"\u001b[2J");
    store
        .run_cli(&["enqueue", "q", "{to: 1}"])
        .assert_exit_code(2)
        .assert_stderr_contains("not JSON");
    store
        .run_cli(&["enqueue", "q", "1", "--priority", "5000"])
        .assert_exit_code(2)
        .assert_stderr_contains("-1000 to 1000");
    store.run_cli(&["tasks", "p"]).assert_exit_code(0).assert_stderr_contains("\"p\" is new");
}

#[test]
fn a_file_reads_alike_however_it_was_saved() {
    let store = Scratch::sqlite();
    store.write("tasks", "\u{feff}{\"a\": 1}\r\n\r\n  \t\n\u{feff} \"é\" \r\n[]");
    let mut piped = store.build_command(&["enqueue", "q"]);
    piped.stdin(std::fs::File::open(store.path("tasks")).unwrap());
    Process::start(&mut piped)
        .wait()
        .assert_exit_code(0)
        .assert_stdout_contains("Enqueued 3 tasks");
    let worker_output =
        store.run_cli(&["work", "q", "--until-empty", "--", "cat"]).assert_exit_code(0);
    assert_eq!(
        (worker_output.stdout.as_str(), worker_output.stderr.as_str()),
        ("{\"a\": 1}\n\"é\"\n[]\n", "")
    );
}

#[test]
fn a_bad_line_is_named_and_nothing_is_enqueued() {
    let store = Scratch::sqlite();
    let build_payload = |size: usize| format!("1\n\"{}\"\n", "x".repeat(size - 2)).into_bytes();
    for (content, fault) in [
        (
            format!("{}\n{{\"a\": }}\n2\n", "1\n".repeat(30_000)).into(),
            "line 30002 is not one whole JSON",
        ),
        (b"[\n  1,\n  2\n]\n".to_vec(), "line 1 ends inside a JSON value; put each on one line"),
        (b"1\n2 3\n".to_vec(), "line 2 is not one whole JSON"),
        (b"1\n\"caf\xe9\"\n".to_vec(), "line 2 is not UTF-8"),
        (b"\xff\xfe1\0\n\0".to_vec(), "line 1 is in UTF-16"),
        (b"1\r2\r".to_vec(), "line 1 has CR"),
        (build_payload((1 << 20) + 1), "line 2 is larger than 1 MiB"),
        (build_payload(3 << 20), "line 2 is larger than 1 MiB"),
    ] {
        store.write("tasks", content);
        store
            .run_cli(&["enqueue", "q", "--file", "tasks"])
            .assert_exit_code(2)
            .assert_stderr_contains(fault);
    }
    store
        .run_cli(&["enqueue", "q", "--file", "missing"])
        .assert_exit_code(2)
        .assert_stderr_contains("missing");
    assert_eq!(store.run_json(&["queues"]), json!([]));
}

fn a_queue_can_be_paused_limited_and_purged(store: Scratch) {
    enqueue_numbers(&store, 1200, &[]);
    store.run_cli(&["pause", "q"]).assert_exit_code(0);
    store.run_cli(&["limit", "q", "3"]).assert_exit_code(0);
    store.run_cli(&["work", "q", "--until-empty", "--", "true"]).assert_exit_code(75);
    store
        .run_cli(&["queues"])
        .assert_exit_code(0)
        .assert_stdout_contains("paused")
        .assert_stdout_contains("1,200")
        .assert_stdout_contains("0 of 3");
    store.run_cli(&["resume", "q"]).assert_exit_code(0);
    store.run_cli(&["limit", "q", "--none"]).assert_exit_code(0);
    assert_eq!(
        (get_queue_field(&store, "paused"), get_queue_field(&store, "limit")),
        (json!(false), json!(null))
    );
    store.run_cli(&["purge", "q"]).assert_exit_code(2);
    store
        .run_cli(&["purge", "q", "--dead"])
        .assert_exit_code(0)
        .assert_stdout_contains("Deleted 0 tasks");
    store
        .run_cli(&["purge", "q", "--all"])
        .assert_exit_code(0)
        .assert_stdout_contains("Deleted 1,200 tasks");
    store.run_cli(&["queues"]).assert_exit_code(0).assert_stdout_contains("No queues");
}

fn bench_gives_a_rate_and_leaves_nothing(store: Scratch) {
    let metrics = store.run_json(&["bench", "--tasks", "2000"]);
    assert!(metrics["per_second"].as_f64().unwrap() > 0.0 && metrics["tasks"] == 2000);
    assert_eq!(store.run_json(&["queues"]), json!([]));
}
