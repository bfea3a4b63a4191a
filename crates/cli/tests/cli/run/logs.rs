//! `logs`, and the limits on stored output.

use batchwarden_testkit::{Link, Scratch, on_both_stores, wait_until};
use rustix::process::Signal;

use super::{HOLD, build_shell_args, read_status_field};
use crate::support::{Process, Shell};

on_both_stores!(
    the_whole_output_is_stored_up_to_max_output,
    following_prints_each_byte_once_until_the_run_ends,
    logs_level_off_under_a_job_that_prints_without_end,
);

const TAIL_BYTES: usize = 48 * 1024;

fn read_log(store: &Scratch, run: &str) -> Vec<u8> {
    store.run_cli(&["logs", run]).assert_exit_code(0).bytes
}

/// Returns `output` as `logs` prints it if only its first `prefix_length` bytes and its tail are stored.
fn build_truncated_log(output: &[u8], prefix_length: usize) -> Vec<u8> {
    let tail_offset = output.len() - TAIL_BYTES;
    let marker = format!("\n[{} bytes left out]\n", tail_offset - prefix_length);
    [&output[..prefix_length], marker.as_bytes(), &output[tail_offset..]].concat()
}

fn query_number(store: &Scratch, query: &str) -> u64 {
    store.sql(query).parse().unwrap()
}

fn the_whole_output_is_stored_up_to_max_output(store: Scratch) {
    for byte_count in [0, 10, 65_536, 65_537, 262_144, 3_000_000] {
        let script = format!("head -c {byte_count} /dev/urandom");
        let output = store.run_cli(&build_shell_args("job", &script)).assert_exit_code(0).bytes;
        assert!(read_log(&store, "job") == output, "{byte_count} bytes");
    }
    assert_eq!(store.sql("select min(run_id) from batchwarden.log_chunk"), "4");
    store.run_cli(&["show", "job"]).assert_stdout_contains("batchwarden logs 6");

    for (head, prefix_length) in
        [("job --max-output 300kB", 300_000), ("job --max-output 0", 16_384)]
    {
        let output = store.run_cli(&build_shell_args(head, "seq 200000")).assert_exit_code(0).bytes;
        assert!(read_log(&store, "job") == build_truncated_log(&output, prefix_length), "{head}");
    }

    let script = "seq 100000; echo denied: $API_TOKEN; seq 100000";
    let mut command = store.build_command(&build_shell_args("job", script));
    let output = Process::start(command.env("API_TOKEN", "hunter2-secret")).wait().stdout;
    assert!(read_log(&store, "job") == output.replace("hunter2-secret", "***").into_bytes());

    store.run_cli(&["logs", "99"]).assert_stderr_contains("there is no run 99");
    store.run_cli(&["logs", "jbo"]).assert_stderr_contains("there is no job");
    store.run_cli(&build_shell_args("job --max-output lots", "true")).assert_exit_code(2);
}

fn following_prints_each_byte_once_until_the_run_ends(store: Scratch) {
    let script = format!("seq 100000; printf waiting; {HOLD}; seq 200000; exit 3");
    let wrapper = store.spawn(&build_shell_args("job", &script));
    store.wait_for_file("started");
    let follower = store.spawn(&["logs", "job", "--follow"]);
    wait_until("the output so far", || follower.stdout().ends_with("waiting"));
    store.write("go", "");
    let expected = wrapper.wait().assert_exit_code(3).bytes;
    assert!(follower.wait().assert_exit_code(0).bytes == expected);
}

fn logs_level_off_under_a_job_that_prints_without_end(store: Scratch) {
    const LIMIT: u64 = 2_000_000;
    let old_output =
        store.run_cli(&build_shell_args("old", "seq 100000")).assert_exit_code(0).bytes;
    store.run_cli(&["prune"]).assert_stdout_contains("of 1,073,741,824 bytes");
    store.run_cli(&["prune", "--max-total-output", "2MB"]).assert_exit_code(0);
    assert!(read_log(&store, "old") == old_output);

    let script = "while head -c 500000 /dev/urandom; do sleep 0.05; done";
    let wrapper = store.spawn(&build_shell_args("endless --max-output 1TB", script));
    let total_query = "select coalesce(sum(length(data)), 0) from batchwarden.log_chunk";
    let offset_query = "select coalesce(max(start_offset), 0) from batchwarden.log_chunk";
    wait_until("five times the limit to be written", || {
        // One batch is written before the eviction that it causes.
        assert!(query_number(&store, total_query) < LIMIT + 800_000);
        query_number(&store, offset_query) > 5 * LIMIT
    });
    wrapper.signal(Signal::TERM);
    wrapper.wait();
    assert!(query_number(&store, total_query) > LIMIT / 2);
    assert!(read_log(&store, "old") == build_truncated_log(&old_output, 16_384));

    store.run_cli(&["prune", "--max-total-output", "0"]).assert_stdout_contains("0 of 0 bytes");
    assert!(read_log(&store, "endless").len() < 66_000);
}

#[test]
fn an_outage_neither_blocks_the_command_nor_grows_memory_nor_loses_output() {
    let store = Scratch::postgres();
    let database = store.database().unwrap();
    let link = Link::to(database.port());
    let script = format!(
        "{HOLD}; head -c 30000000 /dev/urandom; batchwarden checkpoint late; touch printed; exit 3"
    );
    let mut command = store.build_command(&build_shell_args("job", &script));
    let wrapper = Process::start(command.env("BATCHWARDEN_DB", database.url_via(&[link.port()])));
    store.wait_for_file("started");
    let read_memory_kilobytes = || -> u64 {
        let field = read_status_field(wrapper.pid(), "RssAnon:").unwrap();
        field.trim_end_matches(" kB").parse().unwrap()
    };
    let initial_kilobytes = read_memory_kilobytes();
    link.cut();
    store.write("go", "");
    store.wait_for_file("printed");
    let kilobytes = read_memory_kilobytes();
    assert!(
        kilobytes < initial_kilobytes + 10_000,
        "{initial_kilobytes} kB grew to {kilobytes} kB"
    );
    link.restore();
    let expected = wrapper.wait().assert_exit_code(3).bytes;
    assert!(read_log(&store, "job") == expected);
    assert_eq!(store.sql("select encode(value, 'escape') from batchwarden.checkpoint"), "late");
}
