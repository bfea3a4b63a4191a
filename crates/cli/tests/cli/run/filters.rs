//! The filters of `runs`.

use batchwarden_testkit::{Scratch, on_both_stores};

use super::build_shell_args;
use crate::support::Shell;

on_both_stores!(runs_are_filtered_by_every_flag);

fn runs_are_filtered_by_every_flag(store: Scratch) {
    for head in [
        "load --group finance --date 2027-01-01 --correlation-id night-1",
        "report --date 2027-01-01 --correlation-id night-1",
        "load --date 2027-01-02",
    ] {
        store.run_cli(&build_shell_args(head, "true")).assert_exit_code(0);
    }
    store.sql(
        "update batchwarden.run set started_at = '2020-06-01 12:00:00.000000Z' where run_id = 1",
    );
    for (flags, expected) in [
        ("--date 2027/01/01", &[2, 1][..]),
        ("--group finance", &[3, 1]),
        ("--group none", &[]),
        ("--correlation-id night-1", &[2, 1]),
        ("--since 1h", &[3, 2]),
        ("--until 1h", &[1]),
        ("--since 2020-06-01T12:00:00Z --until 2020-06-02", &[1]),
        ("--until 2020-06-01T12:00:00Z", &[]),
        ("load --status success --group finance --date 2027-01-02 --since 2020-01-01", &[3]),
    ] {
        let runs = store.run_json(&Vec::from_iter(["runs"].into_iter().chain(flags.split(' '))));
        let run_ids = runs.as_array().unwrap().iter().map(|run| run["run_id"].as_i64().unwrap());
        assert_eq!(Vec::from_iter(run_ids), expected, "{flags}");
    }
    store.run_cli(&["runs", "--since", "2027"]).assert_exit_code(2).assert_stderr_contains("12h");
    store.run_cli(&["runs", "--since", "1h", "--until", "2h"]).assert_exit_code(2);
}
