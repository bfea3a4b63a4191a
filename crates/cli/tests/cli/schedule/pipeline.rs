//! The pipeline of the manual's tutorial, on two hosts.

use std::os::unix::fs::PermissionsExt;

use batchwarden_testkit::{Scratch, on_both_stores};

use super::control_flow::list_alerts;
use super::{Daemon, Serving};
use crate::monitor::receivers::{Kind, Receiver};
use crate::support::{Process, Shell};

on_both_stores!(one_rerun_resumes_a_failed_tenant_and_runs_only_its_dependents);

const TUTORIAL: &str = include_str!("../../../../../docs/pipelines.md");
const DATE: &str = "2027-01-04";

/// Writes `+` and `-` to `holders` at its start and end. While the file `broken` exists, the second
/// batch of globex fails with an error line in the middle of 5 MB of output.
const TRANSFORM: &str = r#"
echo + >> holders; trap 'echo - >> holders' EXIT
for batch in $(seq $((${BATCHWARDEN_CHECKPOINT:-0} + 1)) 2); do
    if [ "$1 $batch" = "globex 2" ] && [ -e broken ]; then
        seq 370000; echo 'ERROR: row 41 has no price'; seq 370000; exit 1
    fi
    echo "$1 $2 $3 $batch" >> ledger
    batchwarden checkpoint "$batch"
done"#;

fn write_script(store: &Scratch, name: &str, body: &str) {
    store.write(name, format!("#!/bin/sh -e\n{body}\n"));
    std::fs::set_permissions(store.path(name), PermissionsExt::from_mode(0o755)).unwrap();
}

fn one_rerun_resumes_a_failed_tenant_and_runs_only_its_dependents(store: Scratch) {
    let jobs = TUTORIAL.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    assert!(jobs.lines().count() <= 40);
    store.write("jobs.toml", jobs);
    write_script(&store, "transform.sh", TRANSFORM);
    for name in ["load.sh", "report.sh", "cleanup.sh"] {
        write_script(&store, name, "echo $BATCHWARDEN_JOB >> ledger");
    }
    store.write("broken", "");
    let slack = Receiver::start(Kind::Slack);
    let hosts = ["alpha", "beta"].map(|host| {
        let mut command = store.build_command(&["serve", "jobs.toml"]);
        command.env("BATCHWARDEN_HOST", host).env("SLACK_WEBHOOK", slack.url());
        let serve = Process::start(&mut command);
        serve.wait_for_log("serving on");
        serve
    });

    let trigger = store.spawn(&["trigger", "load", "--date", DATE, "--wait"]);
    hosts[0].wait_for_log(&format!("vendor-{DATE}.csv"));
    std::fs::create_dir(store.path("in")).unwrap();
    store.write(&format!("in/vendor-{DATE}.csv"), "");
    trigger.wait().assert_exit_code(1);
    let ledger = store.read_lines("ledger");
    assert_eq!((ledger.len(), &*ledger[0], &*ledger[40]), (41, "load", "cleanup"));
    let mut holder_count = 0;
    for line in store.read_lines("holders") {
        holder_count += if line == "+" { 1 } else { -1 };
        assert!(holder_count <= 3);
    }
    assert_eq!(list_alerts(&store), ["transform[globex] failed"]);
    assert!(slack.wait_for(1)[0].body.contains("transform[globex]"));

    let run_id = store.sql("select run_id from batchwarden.run where status = 'FAILED'");
    let output = store.run_cli(&["logs", &run_id]).assert_exit_code(0).stdout;
    assert!(output.len() > 4_900_000 && output.contains("370000\nERROR: row 41 has no price\n1\n"));
    assert_eq!(slack.list_requests().len(), 1);

    std::fs::remove_file(store.path("broken")).unwrap();
    store.run_cli(&["rerun", &run_id, "--wait"]).assert_exit_code(0);
    let mut rerun_lines = store.read_lines("ledger").split_off(41);
    rerun_lines[1..].sort();
    assert_eq!(rerun_lines, [format!("globex {DATE} incremental 2").as_str(), "cleanup", "report"]);
    assert_eq!(list_alerts(&store), [""; 0]);
    drop(hosts.map(Daemon::stop));
}
