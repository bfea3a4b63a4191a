//! Writes to a SQLite store that `copy` has sealed.

use batchwarden_testkit::Scratch;

use super::{Daemon, Serving};
use crate::support::Shell;

#[test]
fn a_sealed_store_refuses_every_write_and_can_still_be_read() {
    let (old, new) = (Scratch::sqlite(), Scratch::postgres());
    let serve = old.serve("[job.load]\ncommand = 'false'");
    old.run_cli(&["trigger", "load", "--wait"]).assert_exit_code(1);
    serve.stop();
    old.run_cli(&["trigger", "load"]).assert_exit_code(0);
    old.run_cli(&["enqueue", "mail", "1"]).assert_exit_code(0);
    old.run_cli(&["copy", "--to", new.db()]).assert_exit_code(0);
    for command in [
        "trigger load",
        "trigger load --date 2020-01-01",
        "rerun 1",
        "backfill load --from 2020-01-01 --to 2020-01-02",
        "withdraw load",
        "resolve 1 --note done",
        "retire load",
        "disable load",
        "enable load",
        "stop load",
        "pause mail",
        "resume mail",
        "limit mail 1",
        "purge mail --all",
        "serve jobs.toml",
    ] {
        old.run_cli(&command.split(' ').collect::<Vec<_>>())
            .assert_exit_code(125)
            .assert_stderr_contains("was moved to");
    }
    for arguments in [&["check"][..], &["check", "load"]] {
        old.run_cli(arguments).assert_exit_code(3).assert_stdout_contains("was moved to");
    }
    assert_eq!(old.list_statuses("load"), ["FAILED"]);
    assert_eq!(old.run_json(&["jobs"]), new.run_json(&["jobs"]));
}
