//! `@reboot`, and schedules that depend on the job's name.

use batchwarden_testkit::{Scratch, on_both_stores};

use super::{Daemon, Serving};
use crate::support::{Process, Shell};

on_both_stores!(a_reboot_job_runs_once_for_each_boot_of_each_host);

const RECORD_BOOT: &str = "echo $BATCHWARDEN_HOST $BATCHWARDEN_BOOT_ID >> $BATCHWARDEN_JOB";

fn start_on_boot(store: &Scratch, host: &str, boot_id: &str, args: &[&str]) -> Process {
    let mut command = store.build_command(args);
    Process::start(command.env("BATCHWARDEN_HOST", host).env("BATCHWARDEN_BOOT_ID", boot_id))
}

fn a_reboot_job_runs_once_for_each_boot_of_each_host(store: Scratch) {
    store.write(
        "jobs.toml",
        format!("[job.served]\nschedule = '@reboot'\ncatch_up = 'none'\ncommand = '{RECORD_BOOT}'"),
    );
    let run_args = ["run", "called", "--schedule", "@reboot", "--", "sh", "-c", RECORD_BOOT];
    // An empty id selects the kernel's.
    let boots = [("alpha", ""), ("alpha", ""), ("beta", ""), ("alpha", "2"), ("alpha", "2")];
    for (host, boot_id) in boots {
        let serve = start_on_boot(&store, host, boot_id, &["serve", "jobs.toml"]);
        serve.wait_for_log("serving on");
        start_on_boot(&store, host, boot_id, &run_args).wait().assert_exit_code(0);
        store.wait_for_sql("select count(next_run_at) from batchwarden.host_cursor", "0");
        serve.stop();
    }
    for job in ["served", "called"] {
        assert_eq!(store.read_lines(job), ["alpha", "beta", "alpha 2"], "{job}");
        assert_eq!(store.list_statuses(job), ["SUCCESS"; 3], "{job}");
    }
    store.run_cli(&["check"]).assert_exit_code(0);
}

#[test]
fn a_reboot_job_rejects_parents_and_bounds() {
    let store = Scratch::sqlite();
    for (setting, expected_text) in
        [("after = ['load']", "remove `after`"), ("tz = 'UTC'\nend = '2030-01-01'", "an end")]
    {
        store.write(
            "jobs.toml",
            format!("[job.load]\ncommand = 'true'\n[job.a]\nschedule = '@reboot'\ncommand = 'true'\n{setting}"),
        );
        let output = store.run_cli(&["serve", "--check", "jobs.toml"]);
        output.assert_exit_code(2).assert_stderr_contains(expected_text);
    }
}

#[test]
fn hashed_fields_have_the_same_values_in_serve_run_and_next() {
    let store = Scratch::sqlite();
    let format_table = |name| format!("[job.{name}]\nschedule = 'H H * * *'\ncommand = 'true'\n");
    let serve =
        store.serve(&format!("tz = 'UTC'\n{}{}", format_table("backup"), format_table("report")));
    serve.stop();
    for (job, expected_time) in [("backup", "03:48:00"), ("report", "02:34:00")] {
        assert_eq!(store.get_next_run_at(job).unwrap().strftime("%T").to_string(), expected_time);
        store.run_cli(&["next", "H H * * *", "--job", job]).assert_stdout_contains(expected_time);
        store.run_cli(&["run", job, "--schedule", "H H * * *", "--", "true"]).assert_exit_code(0);
        assert_eq!(store.list_slots(job, "")[0].0.strftime("%T").to_string(), expected_time);
    }
    store.run_cli(&["jobs"]).assert_stdout_contains("H H * * *");
}
